/* Answers each request on standard input, which is a line "VERB WIDTH HEIGHT NEW_WIDTH NEW_HEIGHT SIZE" and
 * that many bytes, with "WIDTH HEIGHT" and the pixels, with a count and that many samples, or with "! CODE:
 * message". */
#include <stdio.h>
#include <stdlib.h>

#include "media/cut.h"
#include "media/digest.h"
#include "media/sound.h"

static bool decode(Str file, Image *image, Error *error) {
    ImageHeader header;
    if (!image_read_header(file, &header, error)) return false;
    if (header.decode_bytes > 64 << 20) return fail(error, ERROR_BUDGET_TOO_SMALL, "too large for a test");
    if (!image_decode(file, image, error)) return false;
    if (header.width != image->width || header.height != image->height) abort();
    return true;
}

/* For a tower of the published sizes. The last two numbers are its style and a video's frames. */
static void print_cut(const unsigned long *numbers) {
    bool grid = numbers[2] == STYLE_GRID;
    Tower tower = {.style = (TowerStyle)numbers[2],
                   .image = {.pixels = {1 << 16, 1 << 24}, 448, 9},
                   .video = {.pixels = {1 << 12, 3 << 23}, 448, 9},
                   .patch_side = grid ? 16 : 14,
                   .token_side = grid ? 2 : 4,
                   .frames = grid ? 2 : 1,
                   .most_patches = grid ? 1 << 16 : 8192,
                   .most_tokens = 1 << 14};
    if (tower.style == STYLE_FILLED)
        tower.patch_side = 16, tower.token_side = 3, tower.image.pixels.most = 280ull * 48 * 48;
    if (tower.style == STYLE_BOXED || tower.style == STYLE_NEAREST)
        tower.token_side = 2, tower.image.slice_side = 1540, tower.most_tokens = 4096,
        tower.most_patches = 1 << 14;
    Cut cut = cut_choose(&tower, (Extent){numbers[0], numbers[1]}, numbers[3]);
    printf("! [%u, %u, %u, %u, %u, %u]\n", cut.whole.height, cut.whole.width, cut.grid.height, cut.grid.width,
           cut.slice.height, cut.slice.width);
}

static void print_sound(Str file) {
    Error error;
    Sound sound;
    if (!sound_decode(file, 64 << 20, &sound, &error)) {
        printf("! %s: %s\n", error_name(error.code), error.message);
        return;
    }
    printf("%zu\n", sound.count);
    fwrite(sound.samples, sizeof *sound.samples, sound.count, stdout);
    mem_free(sound.samples);
}

static void answer(char verb, const unsigned long *numbers, char *bytes) {
    Error error;
    Image image = {0};
    if (verb == 'c') {
        print_cut(numbers);
    } else if (verb == 's') {
        print_sound((Str){bytes, numbers[4]});
    } else if (verb == 'h') {
        Digest digest = digest_of(bytes, numbers[4]);
        printf("! ");
        for (int i = 0; i < DIGEST_WORDS; i++) printf("%08x", digest.words[i]);
        printf("\n");
    } else if (verb == 'd'
                   ? decode((Str){bytes, numbers[4]}, &image, &error)
                   : image_resize(&(Image){numbers[0], numbers[1], (uint8_t *)bytes}, numbers[2], numbers[3],
                                  verb == 'l' ? FILTER_LANCZOS : FILTER_CUBIC, &image, &error)) {
        printf("%u %u\n", image.width, image.height);
        fwrite(image.rgb, 1, image_bytes(&image), stdout);
    } else {
        printf("! %s: %s\n", error_name(error.code), error.message);
    }
    image_free(&image);
}

int main(void) {
    for (char line[128]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        unsigned long numbers[5];
        char *at = line + strcspn(line, " ");
        for (int i = 0; i < 5; i++) numbers[i] = strtoul(at, &at, 10);
        char *bytes = mem_alloc(numbers[4], 1);
        if (!bytes || fread(bytes, 1, numbers[4], stdin) != numbers[4]) abort();
        answer(line[0], numbers, bytes);
        mem_free(bytes);
    }
    return 0;
}
