# A level surface that objects can stand on.
std_msgs/Header header
shape_msgs/Plane plane         # its normal points up
geometry_msgs/Point[] outline  # on the plane, counterclockwise from above; it may be concave
float64 area
