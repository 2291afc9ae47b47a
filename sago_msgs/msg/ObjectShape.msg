std_msgs/Header header
geometry_msgs/Pose box_pose       # the center of an upright box: z is up, x the longer horizontal side
geometry_msgs/Vector3 box_size
shape_msgs/Mesh hull              # convex, with at most 64 vertices
sensor_msgs/PointCloud2 surface   # at most 2048 points, with outward normal_x, normal_y, normal_z
shape_msgs/Plane[<=1] support     # what it stands on, if anything; the normal points up
