# java/serrate.jar: the classes, libserrate and its JNI wrapper. The target serrate_java_docs adds Javadoc and sources.

option(SERRATE_JAVA "Build the Java package" OFF)
if(NOT SERRATE_JAVA)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/bindings/operations.cmake)
find_package(SWIG 4.1 REQUIRED)
find_package(Java 17 REQUIRED COMPONENTS Development)
file(REAL_PATH ${Java_JAVAC_EXECUTABLE} javac)
cmake_path(GET javac PARENT_PATH jdk_programs)
find_path(SERRATE_JNI_INCLUDE jni.h REQUIRED HINTS ${jdk_programs}/../include)

set(java_source ${PROJECT_SOURCE_DIR}/bindings/java)
set(java_build ${PROJECT_BINARY_DIR}/java)
set(javac ${Java_JAVAC_EXECUTABLE} --release 17 -encoding UTF-8 -proc:none -Xlint:all,-path
          -J-XX:TieredStopAtLevel=1)
file(GLOB headers CONFIGURE_DEPENDS include/serrate/*.h)
file(GLOB layer CONFIGURE_DEPENDS ${java_source}/src/main/java/serrate/*.java)

add_custom_command(OUTPUT ${java_build}/serrate_jni.c
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${java_build}/generated
  COMMAND ${CMAKE_COMMAND} -E make_directory ${java_build}/generated/serrate
  COMMAND ${SWIG_EXECUTABLE} -java -module Native -package serrate -I${PROJECT_SOURCE_DIR}/include
          -outdir ${java_build}/generated/serrate -o ${java_build}/serrate_jni.c
          ${PROJECT_SOURCE_DIR}/bindings/serrate.i
  # SWIG 4.1 has no setting for this one's visibility.
  COMMAND sed -i "s/^public interface/interface/" ${java_build}/generated/serrate/NativeConstants.java
  DEPENDS bindings/serrate.i ${java_source}/typemaps.i ${headers}
  COMMENT "Generating Java's wrappers" VERBATIM)

add_library(serrate_jni MODULE ${java_build}/serrate_jni.c)
target_include_directories(serrate_jni SYSTEM PRIVATE ${SERRATE_JNI_INCLUDE} ${SERRATE_JNI_INCLUDE}/linux)
target_compile_options(serrate_jni PRIVATE -O1 -fno-strict-aliasing)
target_link_libraries(serrate_jni PRIVATE serrate serrate_operation_table)
set_target_properties(serrate_jni PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${java_build} SKIP_BUILD_RPATH ON)

add_custom_command(OUTPUT ${java_build}/classes.stamp
  COMMAND ${CMAKE_COMMAND} -E rm -rf classes
  COMMAND ${javac} -g -sourcepath generated -d classes ${layer}
  COMMAND ${CMAKE_COMMAND} -E touch classes.stamp
  DEPENDS ${java_build}/serrate_jni.c ${layer}
  WORKING_DIRECTORY ${java_build} COMMENT "Compiling the Java package" VERBATIM)

string(REPLACE x86_64 amd64 java_architecture ${CMAKE_SYSTEM_PROCESSOR})
set(native_folder resources/META-INF/native/linux-${java_architecture})
configure_file(${java_source}/pom.xml.in ${java_build}/resources/META-INF/maven/serrate/serrate/pom.xml @ONLY)
set(licences)
foreach(name LICENSE NOTICE)
  configure_file(${name} ${java_build}/resources/META-INF/${name} COPYONLY)
  list(APPEND licences -C resources META-INF/${name})
endforeach()
file(CONFIGURE OUTPUT ${java_build}/manifest.txt
     CONTENT "Automatic-Module-Name: serrate\nImplementation-Version: ${PROJECT_VERSION}\n")
add_custom_command(OUTPUT ${java_build}/serrate.jar
  COMMAND ${CMAKE_COMMAND} -E make_directory ${native_folder}
  COMMAND ${CMAKE_STRIP} --strip-unneeded -o ${native_folder}/libserrate.so.1 $<TARGET_FILE:serrate>
  COMMAND ${CMAKE_STRIP} --strip-unneeded -o ${native_folder}/libserrate_jni.so $<TARGET_FILE:serrate_jni>
  COMMAND ${Java_JAR_EXECUTABLE} --create --file serrate.jar --manifest manifest.txt -C classes . -C resources .
  DEPENDS serrate serrate_jni ${java_build}/classes.stamp ${java_source}/pom.xml.in LICENSE NOTICE
  WORKING_DIRECTORY ${java_build} COMMENT "Packing serrate.jar" VERBATIM)
add_custom_target(serrate_java ALL DEPENDS ${java_build}/serrate.jar)
add_dependencies(serrate_java serrate_jni)

add_custom_target(serrate_java_docs
  COMMAND ${CMAKE_COMMAND} -E rm -rf javadoc
  COMMAND ${Java_JAVADOC_EXECUTABLE} -quiet -notimestamp -encoding UTF-8 -Xdoclint:all,-missing -Werror
          -sourcepath generated -d javadoc ${layer}
  COMMAND ${Java_JAR_EXECUTABLE} --create --file serrate-javadoc.jar -C javadoc . ${licences}
  COMMAND ${Java_JAR_EXECUTABLE} --create --file serrate-sources.jar -C ${java_source}/src/main/java . -C generated .
          ${licences}
  WORKING_DIRECTORY ${java_build} COMMENT "Writing the Javadoc" VERBATIM)
add_dependencies(serrate_java_docs serrate_java)

if(NOT SERRATE_TESTS)
  return()
endif()

set(junit junit-jupiter-api junit-jupiter-engine junit-jupiter-params junit-platform-commons junit-platform-console
          junit-platform-engine junit-platform-launcher junit-platform-reporting apiguardian-api opentest4j
          opentest4j-reporting-events opentest4j-reporting-schema picocli)
find_path(SERRATE_JUNIT_FOLDER junit-platform-console.jar REQUIRED PATHS /usr/share/java)
list(TRANSFORM junit REPLACE ".+" "${SERRATE_JUNIT_FOLDER}/\\0.jar")
list(JOIN junit ":" junit)
file(GLOB java_tests CONFIGURE_DEPENDS ${java_source}/src/test/java/serrate/*.java)

add_library(serrate_test_driver MODULE ${java_source}/src/test/c/driver_jni.c)
target_include_directories(serrate_test_driver SYSTEM PRIVATE ${SERRATE_JNI_INCLUDE} ${SERRATE_JNI_INCLUDE}/linux)
target_link_libraries(serrate_test_driver PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(serrate_test_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${java_build})

add_custom_command(OUTPUT ${java_build}/test-classes.stamp
  COMMAND ${CMAKE_COMMAND} -E rm -rf test-classes
  COMMAND ${javac} -g -cp classes:${junit} -d test-classes ${java_tests}
  COMMAND ${CMAKE_COMMAND} -E touch test-classes.stamp
  DEPENDS ${java_build}/classes.stamp ${java_tests}
  WORKING_DIRECTORY ${java_build} COMMENT "Compiling the Java tests" VERBATIM)
add_custom_target(serrate_java_tests ALL DEPENDS ${java_build}/test-classes.stamp)
add_dependencies(serrate_java_tests serrate_java serrate_test_driver)

# One CTest test for each class, run against the jar.
list(FILTER java_tests INCLUDE REGEX "Test\\.java$")
foreach(source IN LISTS java_tests)
  cmake_path(GET source STEM class)
  add_test(NAME java/${class} WORKING_DIRECTORY ${java_build}
    COMMAND ${Java_JAVA_EXECUTABLE} -Xcheck:jni -XX:TieredStopAtLevel=1
            -Djava.library.path=. -Dserrate.repository=${PROJECT_SOURCE_DIR}
            -cp serrate.jar:test-classes:${junit} org.junit.platform.console.ConsoleLauncher
            --disable-banner --disable-ansi-colors --fail-if-no-tests --select-class serrate.${class})
  set_tests_properties(java/${class} PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION "WARNING in native method"
                       SKIP_REGULAR_EXPRESSION "\\[ +0 tests found +\\]")
endforeach()
