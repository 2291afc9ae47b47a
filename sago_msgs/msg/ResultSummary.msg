# Internal: a goal's result, for viewers. Poses are in the scene file's coordinates.
string id
string name
DroneReport[] drones
StageTime[] times
