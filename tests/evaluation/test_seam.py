import re
from pathlib import Path

from matchwright import evaluation

TESTS_FOR_DISPATCH = re.compile(
    r"\.(origin|destination|place|trip_\w+|travel_\w+|max_wait) is (not )?None"
    r"|has\(Trait\.(PLACES|LISTED_EDGES)\)"
    r"|[=!]= \"(dispatch|matching)\""
)


def test_only_the_environments_own_modules_ask_which_one_they_hold():
    root = Path(evaluation.__file__).parent
    asking = [
        f"{file.relative_to(root)}: {line.strip()}"
        for file in root.rglob("*.py")
        for line in file.read_text(encoding="utf-8").splitlines()
        if file.parent.name != "environments" and TESTS_FOR_DISPATCH.search(line) and "assert " not in line
    ]
    assert asking == []
