"""What each stage does. The files in a project's stages/ call these."""
