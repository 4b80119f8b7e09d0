from matchwright.files import write_bytes
from matchwright.pipeline.tracking.provenance import fresh_hashes, locked_hashes, own_modules, project_files


def test_a_copy_gets_the_modules_of_a_plug_in_and_the_scripts_of_a_stage(tmp_path):
    files = {
        "params.yaml": "rivals: {rules: ['mine:choose']}",
        "dvc.yaml": "stages: {export: {cmd: sh, deps: [scripts/export.sh, secrets.env, ../outside.py]}}",
        "mine.py": "from helpers.sums import total",
        "helpers/sums.py": "",
        "scripts/export.sh": "",
    }
    root = tmp_path / "project"
    for name, text in (files | {"secrets.env": "", "other/unused.py": "", "../outside.py": ""}).items():
        write_bytes(root / name, text.encode())
    assert project_files(root) == sorted(root / name for name in files)
    assert own_modules(root) == [root / "helpers", root / "mine.py"]


def test_only_hashes_of_present_stages_and_of_files_are_recorded(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {fetch: {}}")
    (tmp_path / "dvc.lock").write_text(
        "stages:\n  gone: {deps: [{path: old, md5: a}]}\n"
        "  fetch@1: {deps: [{path: new, md5: b}, {path: 'https://example.com/log', checksum: c}]}\n"
    )
    assert locked_hashes(tmp_path, "deps") == {"new": "b"}


def test_a_stage_under_dvc_repro_gets_the_hash_that_dvc_will_lock(original):
    assert fresh_hashes(original.root, "evaluate") == {"reports": locked_hashes(original.root)["reports"]}
