# One of several objects that a goal has found. The fields are those of Segment's result.
string id
string name
uint32[] indices
float32 confidence
geometry_msgs/PointStamped centroid
ObjectShape shape
string[] overlaps
float32 text_score
