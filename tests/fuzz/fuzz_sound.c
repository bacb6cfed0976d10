/* A WAV file. It decodes to finite samples, within its limit. */
#include <math.h>

#include "fuzz/fuzz.h"
#include "media/sound.h"

enum { LIMIT = 1 << 16 };

void fuzz(Str input) {
    Error error;
    Sound sound;
    setenv("PATH", "/nonexistent", 1); /* what ffmpeg reads is its own affair */
    if (!sound_decode(input, LIMIT, &sound, &error)) return;
    REQUIRE(sound.count > 0 && sound.count <= LIMIT / sizeof(float) + 1);
    for (size_t i = 0; i < sound.count; i++) REQUIRE(isfinite(sound.samples[i]));
    mem_free(sound.samples);
}
