"""Runs in QGIS's Python: loads a Processing script, runs it with each set of parameters, and prints the results."""

import json
import sys

from qgis.core import QgsApplication, QgsProcessingException, QgsProcessingFeedback, QgsProject, QgsVectorLayer

application = QgsApplication([], True)
application.initQgis()
sys.path.append(QgsApplication.pkgDataPath() + "/python/plugins")

import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402
from processing.script.ScriptUtils import loadAlgorithm  # noqa: E402


class CancellingFeedback(QgsProcessingFeedback):
    cancel_on_text = None

    def pushInfo(self, line):
        if self.cancel_on_text and self.cancel_on_text in line:
            self.cancel()


def run_script(parameters):
    project, feedback, progress, error = QgsProject.instance(), CancellingFeedback(), [], None
    project.removeAllMapLayers()
    feedback.progressChanged.connect(progress.append)
    feedback.cancel_on_text = parameters.pop("cancel_on_text", None)
    if "POLYGONS" in parameters:
        parameters["POLYGONS"] = QgsVectorLayer(parameters["POLYGONS"], "fields")
    try:
        processing.runAndLoadResults(script.create(), parameters, feedback=feedback)
    except QgsProcessingException as exception:
        error = str(exception)
    layers = {
        layer.source(): [layer.bandCount(), layer.crs().authid(), layer.extent().toString(0)]
        for layer in project.mapLayers().values()
    }
    return {"layers": layers, "progress": progress, "error": error}


Processing.initialize()
script = loadAlgorithm("geosr_qgis", sys.argv[1])
print(json.dumps([run_script(parameters) for parameters in json.loads(sys.argv[2])]), flush=True)
QgsProject.instance().removeAllMapLayers()
