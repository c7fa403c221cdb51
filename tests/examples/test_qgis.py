"""The QGIS Processing script, in a headless QGIS. On Debian: apt install python3-qgis"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import shapely
from support import BANDS_10M, REPOSITORY_ROOT, load_pixels, read_valid_mask, write_raster, write_vector_file

QGIS_PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")
DRIVER_PATH = Path(__file__).with_name("qgis_driver.py")
SCRIPT_PATH = REPOSITORY_ROOT / "examples" / "geosr_qgis.py"
# The real command, modified to log its progress after every block, and to block on a scene whose name has "slow".
COMMAND_SCRIPT = f"""#!{sys.executable}
import sys, time
from geosr.cli import main, progress

def log_and_sleep(*_):
    progress.log.info("waiting")
    time.sleep(60)

progress.PROGRESS_LOG_INTERVAL_SECONDS = 0
if "slow" in sys.argv[-1]:
    progress.ProgressLogger.advance = log_and_sleep
main.main()
"""


def has_qgis():
    if not Path(QGIS_PYTHON).exists():
        return False
    return subprocess.run([QGIS_PYTHON, "-c", "import qgis"], capture_output=True).returncode == 0


def run_in_qgis(parameter_sets, home_directory):
    """Run the script once per set of parameters, and return the driver's result for each."""
    environment = {"QT_QPA_PLATFORM": "offscreen", "HOME": str(home_directory), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [QGIS_PYTHON, DRIVER_PATH, SCRIPT_PATH, json.dumps(parameter_sets, default=str)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.stdout, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.skipif(not has_qgis(), reason="needs QGIS")
def test_script_adds_outputs_to_project(tmp_path):
    command_path = tmp_path / "geosr"
    command_path.write_text(COMMAND_SCRIPT)
    command_path.chmod(0o755)
    source, slow_source = (
        write_raster(tmp_path / name, load_pixels(200, 200), BANDS_10M) for name in ("a b; é.tif", "slow.tif")
    )
    shapes = [shapely.Point(205, 205).buffer(100), shapely.Point(805, 405).buffer(100), shapely.box(-90, 0, -10, 90)]
    fields_path = write_vector_file(tmp_path / "fields.shp", shapes, 4326, name=["North", "North", "outside"])
    defaults = {"INPUT": source, "COMMAND": command_path, "MORE": "--model bicubic --units dn"}
    overrides_by_name = {
        "extent": {"EXTENT": "500100,501500,4998500,4999900 [EPSG:32632]", "PRODUCT": 1},
        "each": {"POLYGONS": fields_path, "EACH": "name", "PRODUCT": 2},
        "failed": {"PRODUCT": 2, "INDICES": "ndre"},
        "cancelled": {"INPUT": slow_source, "cancel_on_text": "waiting"},
    }
    parameter_sets = [
        defaults | overrides | {"OUTPUT": tmp_path / f"{name}.tif"} for name, overrides in overrides_by_name.items()
    ]
    extent, each, failed, cancelled = run_in_qgis(parameter_sets, tmp_path)

    assert not extent["error"]
    # QGIS counts the mask as a fourth band.
    assert extent["layers"] == {str(tmp_path / "extent.tif"): [4, "EPSG:32632", "500100,4998500 : 501500,4999900"]}
    assert any(0 < percentage < 100 for percentage in extent["progress"])
    assert extent["progress"][-1] == 100

    assert not each["error"]
    assert sorted(Path(path).name for path in each["layers"]) == ["each_North.tif", "each_North_2.tif"]
    assert read_valid_mask("each_North.tif").sum() == pytest.approx(shapes[0].area / 2.5**2, rel=0.01)

    assert "B05" in failed["error"]
    assert not failed["layers"]
    assert not cancelled["layers"]
    assert not Path("cancelled.tif").exists()
