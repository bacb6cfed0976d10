weir_layer(media
    SOURCES attachment.c clip.c cut.c digest.c exif.c image.c mel.c patches.c pdf.c ppm.c resample.c resize.c
            sound.c
    USES weir_base m)

if(EMSCRIPTEN)
    target_sources(weir_media PRIVATE child_absent.c)
    return()
endif()
target_sources(weir_media PRIVATE child.c)

pkg_check_modules(JPEG QUIET IMPORTED_TARGET libjpeg)
pkg_check_modules(PNG QUIET IMPORTED_TARGET libpng)
pkg_check_modules(WEBP QUIET IMPORTED_TARGET libwebp libwebpdemux)
find_package(GIF 5 QUIET)

# Builds FORMAT.c if its library is there, unless the option WEIR_FORMAT is off.
function(weir_image_format format library)
    string(TOUPPER ${format} name)
    option(WEIR_${name} "Read ${name} images, if the library is there" ON)
    if(WEIR_${name} AND TARGET ${library})
        target_sources(weir_media PRIVATE ${format}.c)
        target_link_libraries(weir_media PRIVATE ${library})
        target_compile_definitions(weir_media PRIVATE ${name}_DECODER=decode_${format})
    else()
        message(STATUS "Building without ${name} images")
    endif()
endfunction()

weir_image_format(jpeg PkgConfig::JPEG)
weir_image_format(png PkgConfig::PNG)
weir_image_format(webp PkgConfig::WEBP)
weir_image_format(gif GIF::GIF)
