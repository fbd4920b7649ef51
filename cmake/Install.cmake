# The library, its headers, serrate.pc, the CMake package and the licences. The installed tree may be moved.

include(CMakePackageConfigHelpers)

install(TARGETS serrate EXPORT serrate)
install(DIRECTORY include/serrate TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/serrate)
install(EXPORT serrate NAMESPACE serrate:: FILE serrateConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(serrateConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/serrateConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(pkgconfig/serrate.pc.in serrate.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/serrate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
