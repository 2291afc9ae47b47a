geometry_msgs/Point[] points  # a line through these pixels
bool negative                 # it lies off the object
