# Every parameter, at its default.

/**/map_server:
  ros__parameters:
    scene: ""              # a scene file; empty serves the demo scene
    spz_axes: ""           # of an SPZ scene, such as RDF; empty is the format's default
    scene_directories: ""  # a list that load_scene may read; empty is those of scene and folder
    frame: map             # the scene's TF frame
    position: [0.0, 0.0, 0.0]          # of the scene file's origin in that frame; see `sago align`
    orientation: [0.0, 0.0, 0.0, 1.0]  # of its axes, as x, y, z, w
    scale: 1.0             # meters in one unit of the scene file
    folder: ""             # where objects and exports go; empty is ~/.ros/NAMESPACE
    tf_rate: 2.0           # how often the objects' frames are repeated on /tf, in hertz
    device: auto           # auto, cpu or cuda
    cloud_points: 200000   # the maximum size of the scene's cloud
    tf_timeout: 1.0        # seconds to wait for a transform
    depth_max_age: 10.0    # seconds after which a stamped depth image is refused

/**/drone_planner:
  ros__parameters:
    tf_rate: 2.0           # how often the drones' poses are repeated on /tf, in hertz

/**/sam2_tracker:
  ros__parameters:
    model: tiny            # tiny, small, base-plus, large, a hub name, a directory or a .pt checkpoint
    detector: google/owlvit-base-patch32  # for text: an OWL-ViT on the hub, or a directory
    embedder: google/siglip2-base-patch16-224  # for text: a SigLIP 2 on the hub, or a directory
    resolution: 384        # a multiple of 32 from 128 to 1024
    precision: auto        # auto (bfloat16 where that is faster) or float32
    device: auto           # auto, cpu or cuda

/**/mff:
  ros__parameters:
    cloud_points: 1000000  # the maximum size of the foreground cloud
    timeout: 60.0          # seconds to wait for another node's answer
    silence: 5.0           # seconds after which a silent node counts as dead or frozen

/**/segmentation_server:
  ros__parameters:
    method: evidence       # evidence or paper
    up: ""                 # z, -y or a vector; empty is +z in a placed scene, else estimated
    timeout: 60.0          # seconds to wait for another node's answer
    silence: 5.0           # seconds after which a silent node counts as dead or frozen
    tf_timeout: 1.0        # seconds to wait for a transform
    depth_tolerance: 0.04  # the fraction by which live depth may differ from the scene's
    depth_max_age: 10.0    # seconds after which a stamped depth image is refused

/**/moveit_bridge:
  ros__parameters:
    workspace: ""          # [x0, y0, z0, x1, y1, z1] in the scene's frame; empty adds no obstacles
    voxel_size: 0.02       # the obstacles' resolution, in meters
    padding: 0.0           # meters around each object
    touch_links: ""        # a list of the robot's links that may touch an attached object
    timeout: 60.0          # seconds to wait for another node's answer
