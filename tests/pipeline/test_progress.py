import pytest

from matchwright.pipeline.progress import without_password


@pytest.mark.parametrize("secret", ["", "token@", "ann:s3cr%40t@", "ann:s3/cr@t@"])
@pytest.mark.parametrize("rest", ["127.0.0.1:4200/api", "127.0.0.1/api is down"])
def test_a_url_is_shown_whole_but_for_its_password(secret, rest):
    assert without_password(f"At http://{secret}{rest}") == f"At http://{rest}"


def test_an_alias_in_a_path_is_no_password():
    url = "http://127.0.0.1:5000/models/jobs@champion"
    assert without_password(url) == url
