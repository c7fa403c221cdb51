"""geosr in QGIS: Processing Toolbox > Scripts > Add Script to Toolbox. It runs the installed `geosr` command."""

import json
import os
import re
import shlex
import shutil
import tempfile

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputMultipleLayers,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsSettings,
    QgsVectorFileWriter,
)
from qgis.PyQt.QtCore import QProcess, QProcessEnvironment

PRODUCTS = ("Bands", "RGB image", "Indices")
COMMAND_SETTING = "geosr/command"
PROGRESS_PATTERN = re.compile(r".*: (\d+)%, .* left")
# QGIS sets these for its own Python, GDAL and PROJ, and they would break geosr's.
QGIS_VARIABLES = ("PYTHONHOME", "PYTHONPATH", "PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH")


class Upscale(QgsProcessingAlgorithm):
    def name(self):
        return "geosr_upscale"

    def displayName(self):
        return "Super-resolve with geosr"

    def shortHelpString(self):
        return (
            "Upscales a satellite or drone raster. Choose an extent or polygons to process only that region. "
            "More options are those of `geosr upscale`, such as --mask-clouds or --units dn."
        )

    def createInstance(self):
        return Upscale()

    def initAlgorithm(self, config=None):
        command = QgsSettings().value(COMMAND_SETTING) or shutil.which("geosr")
        polygons = [QgsProcessing.SourceType.TypeVectorPolygon]
        for parameter in (
            QgsProcessingParameterRasterLayer("INPUT", "Raster"),
            QgsProcessingParameterNumber("SCALE", "Scale", defaultValue=4, minValue=1, maxValue=32),
            QgsProcessingParameterEnum("PRODUCT", "Output type", PRODUCTS, defaultValue=0),
            QgsProcessingParameterString("INDICES", "Indices", "ndvi", optional=True),
            QgsProcessingParameterExtent("EXTENT", "Only this extent", optional=True),
            QgsProcessingParameterFeatureSource("POLYGONS", "Only these polygons", polygons, optional=True),
            QgsProcessingParameterBoolean("CLIP", "Clip to the polygons", True),
            QgsProcessingParameterField("EACH", "One output for each, named by", None, "POLYGONS", optional=True),
            QgsProcessingParameterString("MORE", "More options", optional=True),
            QgsProcessingParameterFile(
                "COMMAND", "The geosr command", defaultValue=command, optional=True, fileFilter="All files (*)"
            ),
            QgsProcessingParameterRasterDestination("OUTPUT", "Super-resolved"),
        ):
            self.addParameter(parameter)
        self.addOutput(QgsProcessingOutputMultipleLayers("OUTPUTS", "Every output"))

    def processAlgorithm(self, parameters, context, feedback):
        def get_string(name):
            return self.parameterAsString(parameters, name, context)

        command = shutil.which(get_string("COMMAND") or "geosr")
        if not command:
            raise QgsProcessingException("The geosr command was not found; install geosr, and choose its file.")
        QgsSettings().setValue(COMMAND_SETTING, command)
        raster = self.parameterAsRasterLayer(parameters, "INPUT", context)
        if raster is None or raster.providerType() != "gdal":
            raise QgsProcessingException("geosr needs a raster file, and not a map service.")
        output = self.parameterAsOutputLayer(parameters, "OUTPUT", context)
        arguments = ["upscale", "--json", f"--scale={get_string('SCALE')}", f"--output={output}"]
        product_arguments = [], ["--rgb"], [f"--index={get_string('INDICES')}"]
        arguments += product_arguments[self.parameterAsEnum(parameters, "PRODUCT", context)]
        # QGIS's dialog confirms overwriting the named output, but not the files that --each writes.
        arguments += [f"--each={get_string('EACH')}"] if get_string("EACH") else ["--overwrite"]
        with tempfile.TemporaryDirectory() as temporary_directory:
            arguments += self._build_region_arguments(
                parameters, context, raster.crs(), os.path.join(temporary_directory, "region.gpkg")
            )
            extra_arguments = shlex.split(get_string("MORE").replace(os.sep, "/"))  # backslashes are not escapes
            arguments += [*extra_arguments, "--", raster.source()]
            source = self.parameterAsSource(parameters, "POLYGONS", context)
            expected_count = max(source.featureCount(), 1) if source and get_string("EACH") else 1
            outputs = run_geosr(command, arguments, expected_count, feedback)
        layers = context.layersToLoadOnCompletion()
        if output in layers and output not in outputs:
            project = layers.pop(output).project
            for path in outputs:
                layers[path] = QgsProcessingContext.LayerDetails(os.path.splitext(os.path.basename(path))[0], project)
            context.setLayersToLoadOnCompletion(layers)
        return {"OUTPUT": outputs[0] if outputs else None, "OUTPUTS": outputs}

    def _build_region_arguments(self, parameters, context, crs, path):
        extent = self.parameterAsExtent(parameters, "EXTENT", context, crs)
        corners = extent.xMinimum(), extent.yMinimum(), extent.xMaximum(), extent.yMaximum()
        arguments = [] if extent.isEmpty() else ["--bounds", *map(repr, corners)]
        if (source := self.parameterAsSource(parameters, "POLYGONS", context)) is None:
            return arguments
        # Export the features, so that selections, filters and in-memory layers are respected.
        options = QgsVectorFileWriter.SaveVectorOptions()
        options.driverName, options.layerOptions = "GPKG", ["FID=geosr_row"]
        writer = QgsVectorFileWriter.create(
            path, source.fields(), source.wkbType(), source.sourceCrs(), context.transformContext(), options
        )
        if not writer.addFeatures(list(source.getFeatures())):
            raise QgsProcessingException(writer.errorMessage())
        del writer  # closes the file
        arguments.append(f"--aoi={path}")
        if self.parameterAsBool(parameters, "CLIP", context):
            arguments.append("--clip")
        return arguments


def run_geosr(command, arguments, expected_count, feedback):
    """Run geosr and return its output paths. On cancellation it keeps its finished chunks, so a rerun resumes."""
    process, environment = QProcess(), QProcessEnvironment.systemEnvironment()
    for name in QGIS_VARIABLES:
        environment.remove(name)
    environment.insert("PYTHONUTF8", "1")
    process.setProcessEnvironment(environment)
    process.setReadChannel(QProcess.ProcessChannel.StandardError)
    process.start(command, arguments)
    if not process.waitForStarted():
        raise QgsProcessingException(f"{command} cannot be run ({process.errorString()}).")
    log_lines, records = [], b""
    while process.state() != QProcess.ProcessState.NotRunning:
        if feedback.isCanceled():
            process.terminate()
            if not process.waitForFinished(3000):  # a console program on Windows ignores terminate()
                process.kill()
                process.waitForFinished()
            return []
        process.waitForFinished(100)
        while process.canReadLine():
            line = bytes(process.readLine()).decode(errors="replace").rstrip()
            if match := PROGRESS_PATTERN.fullmatch(line):
                feedback.setProgress((100 * records.count(b"\n") + int(match[1])) / expected_count)
            else:
                log_lines.append(line)
                feedback.pushInfo(line)
        if new_records := bytes(process.readAllStandardOutput()):
            records += new_records
            feedback.setProgress(100 * records.count(b"\n") / expected_count)
    if process.exitCode() or process.exitStatus() != QProcess.ExitStatus.NormalExit:
        error_lines = [line for line in log_lines if line.startswith("Error")]
        raise QgsProcessingException("\n".join(error_lines[:5] or log_lines[-5:]))
    return [record["output"] for record in map(json.loads, records.splitlines()) if record["output"]]
