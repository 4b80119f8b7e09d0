import pytest

from matchwright import InputError
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.inputs import refresh_inputs
from tests.support.projects import params_with


@pytest.mark.parametrize("name", ["data", "models", "reports"])
def test_a_link_to_the_users_own_folder_is_refused_before_anything_is_written(tmp_path, name):
    (tmp_path / "theirs/train").mkdir(parents=True)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / name).symlink_to(tmp_path / "theirs")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=f"{name} is a link"):
        refresh_inputs(Pipeline(tmp_path / "project"), params_with())
    assert sorted(tmp_path.rglob("*")) == before
