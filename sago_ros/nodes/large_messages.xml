<!-- Fast DDS's shared memory holds half a megabyte by default, and the nodes send up to tens at once. -->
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
</profiles>
