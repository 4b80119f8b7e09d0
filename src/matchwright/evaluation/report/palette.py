"""Colours that are told apart with every common kind of colour blindness. The style sheet uses the same."""

OWN, OTHER, OPTIMUM, FAINT = "#1f62b4", "#d9730d", "#39434f", "#b4bcc6"
