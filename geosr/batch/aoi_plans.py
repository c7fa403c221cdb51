"""Planning for `--each`. A scene is planned once and cropped to each feature, so that the features share tiles."""

import threading
from functools import lru_cache

from ..engine.tile_cache import TileCache
from ..errors import InputError
from ..execution.job import JobRequest, SourcePlan, open_and_plan_source
from ..grid import Window
from ..io.file_status import read_file_statuses
from ..models.registry import ModelSet
from ..options import Options
from ..plan.builder import make_scene_plan
from ..plan.output_grid import map_window_to_output
from ..plan.plan import Plan
from ..scene.bands import Scene
from ..scene.region import compute_feature_windows
from ..scene.vectors import VectorFeatures

MAX_CACHED_SCENES = 32  # as many as the runner has in one group


class FeatureOutsideSceneError(InputError):
    """A feature does not intersect the scene. This is not a failure, since one vector file serves many scenes."""


class FeaturePlanner:
    """Plans the requests of one batch. It is thread-safe."""

    def __init__(self, features: VectorFeatures, options: Options, models: ModelSet, has_uncertainty: bool) -> None:
        self.tile_cache = TileCache()
        self._features = features
        self._options = options
        self._models = models
        self._has_uncertainty = has_uncertainty
        self._lock = threading.Lock()
        self._get_scene_plan = lru_cache(MAX_CACHED_SCENES)(self._plan_scene)

    def plan_feature(self, request: JobRequest) -> SourcePlan:
        """Return the scene's plan cropped to `request.feature`. Raises FeatureOutsideSceneError."""
        assert request.feature is not None
        with self._lock:
            scene_plan, feature_windows = self._get_scene_plan(request.source)
            if read_file_statuses(scene_plan.source_statuses) != scene_plan.source_statuses:
                self._get_scene_plan.cache_clear()
                scene_plan, feature_windows = self._get_scene_plan(request.source)
        plan, input_window = scene_plan.plan, feature_windows[request.feature.row]
        if input_window.is_empty:
            raise FeatureOutsideSceneError
        plan = plan.crop_to_window(map_window_to_output(input_window, plan.input_grid, plan.output_grid))
        if self._options.clip:
            plan = plan.clip_to_features(self._features.select_feature(request.feature.row))
        return scene_plan._replace(plan=plan)

    def _plan_scene(self, source: str) -> tuple[SourcePlan, list[Window]]:
        """Return the plan of the whole scene, and each feature's window in its input grid."""
        scene_plan = open_and_plan_source(source, self._options, self._build_plan)
        return scene_plan, compute_feature_windows(scene_plan.plan.input_grid, self._features)

    def _build_plan(self, scene: Scene) -> Plan:
        return make_scene_plan(scene, self._options, self._models, self._has_uncertainty)
