# The kept objects, without their hulls and surfaces.
std_msgs/Header header  # the time of the change, and the scene's frame
NamedObject[] objects
uint64 revision         # of the scene
