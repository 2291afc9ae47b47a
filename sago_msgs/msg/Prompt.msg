# What to segment. Pixel centers lie at whole numbers.

geometry_msgs/Point[] points  # on the object; z is ignored
float64[] box                 # empty, or x0, y0, x1, y1 around the object
geometry_msgs/Point[] negative_points  # off the object
Scribble[] scribbles
sensor_msgs/Image mask        # mono8, bright on the object; the camera's image at any scale
string text                   # not together with other fields
