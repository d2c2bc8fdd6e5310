<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of the local broker. Kafka's own POM fixes the versions of its dependencies. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>wood-monitor</groupId>
  <artifactId>local-kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.3.2</version>
    </dependency>
    <!-- Kafka brings no logging backend, and without one its start-up errors are silent. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
