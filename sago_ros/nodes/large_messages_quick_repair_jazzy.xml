<!-- large_messages.xml and quick_repair_jazzy.xml together, since Fast DDS reads one file. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_messages</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="sago" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_messages</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <data_writer profile_name="segmentation_server" is_default_profile="true">
    <times><heartbeatPeriod><sec>0</sec><nanosec>100000000</nanosec></heartbeatPeriod></times>
  </data_writer>
</profiles>
