/* An image file, with its EXIF. It decodes to the size that its header promised. */
#include "fuzz/fuzz.h"
#include "media/image.h"

void fuzz(Str input) {
    Error error;
    ImageHeader header;
    Image image;
    if (!image_read_header(input, &header, &error) || header.decode_bytes > 8 << 20 ||
        !image_decode(input, &image, &error))
        return;
    REQUIRE(image.width == header.width && image.height == header.height);
    image_free(&image);
}
