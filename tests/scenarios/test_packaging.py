import subprocess
import sys
import zipfile

from helpers import TESTS


def test_the_wheel_holds_one_package_with_the_bundled_spaces(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=TESTS.parent, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name} == {"nas_runner"}
        wheel.extractall("site")
    code = "from nas_runner.tuning.spaces.file import SpaceFile; print(SpaceFile.read('conv1d').source.path)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd="site", text=True)
    assert found.strip() == str(tmp_path / "site/nas_runner/search_spaces/conv1d.py")
