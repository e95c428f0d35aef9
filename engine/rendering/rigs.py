"""Which sensors see a scene, and where a point lands in a picture.

Pixel (row, column) covers u from column to column + 1 and v from row to row + 1.
"""

import math

import numpy as np

from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, Lidar, Rig

# Name, position in the ego frame, yaw in degrees, focal length in pixels at 1600 x 900.
_STANDARD_CAMERAS = (
    ("CAM_FRONT", (1.70, 0.0, 1.50), 0.0, 1260.0),
    ("CAM_FRONT_RIGHT", (1.55, -0.50, 1.50), -55.0, 1260.0),
    ("CAM_BACK_RIGHT", (1.05, -0.50, 1.55), -110.0, 1260.0),
    ("CAM_BACK", (0.05, 0.0, 1.55), 180.0, 800.0),
    ("CAM_BACK_LEFT", (1.05, 0.50, 1.55), 110.0, 1260.0),
    ("CAM_FRONT_LEFT", (1.55, 0.50, 1.50), 55.0, 1260.0),
)


def standard_rig() -> Rig:
    """Six level cameras that see all round and a roof LiDAR, named and placed about as nuScenes' are."""
    cameras = []
    for name, position_m, yaw_deg, focal_px in _STANDARD_CAMERAS:
        cos, sin = math.cos(math.radians(yaw_deg)), math.sin(math.radians(yaw_deg))
        ego_from_camera = np.eye(4)
        ego_from_camera[:3] = np.column_stack([(sin, -cos, 0), (0, 0, -1), (cos, sin, 0), position_m])
        intrinsics = np.array([[focal_px, 0, 800], [0, focal_px, 450], [0, 0, 1]])
        cameras.append(Camera(name, 1600, 900, intrinsics, ego_from_camera))
    ego_from_lidar = np.eye(4)
    ego_from_lidar[:3, 3] = 0.95, 0.0, 1.85
    return Rig(tuple(cameras), (Lidar("LIDAR_TOP", ego_from_lidar),))


def rig_for(scene: Scene) -> Rig:
    """The scene's own sensors at full size, with the standard cameras or LiDAR where it has none."""
    own, standard = scene.sensors.rig if scene.sensors else Rig(), standard_rig()
    return Rig(own.cameras or standard.cameras, own.lidars or standard.lidars)


def scaled_camera(camera: Camera, long_side_px: int) -> Camera:
    """The same view with that many pixels along its longer side."""
    scale = long_side_px / max(camera.width, camera.height)
    return resized_camera(camera, max(round(camera.width * scale), 1), max(round(camera.height * scale), 1))


def resized_camera(camera: Camera, width: int, height: int) -> Camera:
    """The same view, stretched to that size."""
    intrinsics = np.diag([width / camera.width, height / camera.height, 1.0]) @ camera.intrinsics
    return Camera(camera.name, width, height, intrinsics, camera.ego_from_camera)


def image_from_ego(camera: Camera) -> np.ndarray:
    """(3, 4): takes a homogeneous point of the ego frame to u z, v z and camera z."""
    return camera.intrinsics @ np.linalg.inv(camera.ego_from_camera)[:3]


def project_points(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(..., 3) u, v and camera z of points (..., 3) in the ego frame. u and v are NaN behind the camera."""
    matrix = image_from_ego(camera)
    projected = points @ matrix[:, :3].T + matrix[:, 3]
    projected[..., :2] /= np.where(projected[..., 2:] > 0, projected[..., 2:], np.nan)
    return projected
