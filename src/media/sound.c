#include "media/sound.h"

#include <math.h>

#include "base/size.h"
#include "base/system.h"
#include "media/child.h"

enum {
    MOST_SECONDS = 300,
    LEAST_RATE = 1000,
    MOST_RATE = 768000,
    LEAST_PIECE = SOUND_RATE / 10,
    LOUDEST = 65536
};
enum { CODING_INTEGERS = 1, CODING_FLOATS = 3, CODING_EXTENDED = 0xFFFE };

typedef struct Wave {
    uint32_t coding, channels, rate, bytes; /* the last for one sample */
    Str data;
} Wave;

static uint64_t little_endian(const char *at, size_t bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | (uint8_t)at[bytes];
    return value;
}

static void read_format(Str chunk, Wave *wave) {
    if (chunk.size < 16) return;
    uint32_t coding = (uint32_t)little_endian(chunk.data, 2),
             channels = (uint32_t)little_endian(chunk.data + 2, 2);
    if (coding == CODING_EXTENDED && chunk.size >= 26) coding = (uint32_t)little_endian(chunk.data + 24, 2);
    *wave = (Wave){coding, channels, (uint32_t)little_endian(chunk.data + 4, 4),
                   (uint32_t)little_endian(chunk.data + 12, 2) / MAX(channels, 1)};
}

/* Leaves `wave` empty if the file is something else. */
static bool find_wave(Str file, Wave *wave, Error *error) {
    *wave = (Wave){0};
    if (file.size < 12 || !str_starts(file, STR("RIFF")) || memcmp(file.data + 8, "WAVE", 4) != 0)
        return true;
    for (size_t at = 12; at + 8 <= file.size;) {
        Str rest = str_slice(file, at + 8, file.size);
        uint64_t size = little_endian(file.data + at + 4, 4);
        bool is_data = memcmp(file.data + at, "data", 4) == 0;
        if (is_data && (size == 0 || size >= INT32_MAX - 4096)) size = rest.size; /* written to a pipe */
        if (size > rest.size) break;
        if (memcmp(file.data + at, "fmt ", 4) == 0) read_format(str_slice(rest, 0, size), wave);
        if (is_data && wave->channels) return wave->data = str_slice(rest, 0, size), true;
        at += 8 + size + size % 2;
    }
    return fail(error, ERROR_INVALID_ARGUMENT, "it is a WAV file that is damaged or cut short");
}

static bool is_plain(const Wave *wave) {
    return wave->coding == CODING_INTEGERS
               ? wave->bytes >= 1 && wave->bytes <= 4
               : wave->coding == CODING_FLOATS && (wave->bytes == 4 || wave->bytes == 8);
}

static double sample_at(const Wave *wave, size_t index) {
    uint64_t bits = little_endian(wave->data.data + index * wave->bytes, wave->bytes);
    if (wave->coding == CODING_INTEGERS) {
        uint32_t raised = (uint32_t)bits << (32 - 8 * wave->bytes);
        return (int32_t)(wave->bytes == 1 ? raised ^ 0x80000000u : raised) / 0x1p31;
    }
    float narrow;
    double wide;
    memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return wave->bytes == sizeof narrow ? narrow : wide;
}

static bool mix_down(const Wave *wave, Sound *sound, Error *error) {
    if (!(sound->samples = mem_alloc(sound->count, sizeof *sound->samples))) return fail_memory(error);
    for (size_t i = 0; i < sound->count; i++) {
        double sum = 0;
        for (size_t channel = 0; channel < wave->channels; channel++)
            sum += sample_at(wave, i * wave->channels + channel);
        if (!(fabs(sum /= wave->channels) <= LOUDEST))
            return fail(error, ERROR_INVALID_ARGUMENT, "it is damaged: its sample %zu is %g", i, sum);
        sound->samples[i] = (float)sum;
    }
    return true;
}

static bool fail_too_long(Error *error) {
    return fail(error, ERROR_BUDGET_TOO_SMALL, "it is too long");
}

static bool decode_wave(const Wave *wave, uint64_t limit, Sound *sound, Error *error) {
    Sound own = {.count = wave->data.size / wave->channels / wave->bytes};
    if (own.count == 0) return fail(error, ERROR_INVALID_ARGUMENT, "it holds no sound");
    if (wave->rate < LEAST_RATE || wave->rate > MOST_RATE)
        return fail(error, ERROR_INVALID_ARGUMENT, "it claims %u samples a second", wave->rate);
    if ((own.count + (uint64_t)own.count * SOUND_RATE / wave->rate) * sizeof(float) > limit)
        return fail_too_long(error);
    bool ok = mix_down(wave, &own, error);
    if (ok && wave->rate == SOUND_RATE) return *sound = own, true;
    ok = ok && sound_resample(own, wave->rate, sound, error);
    mem_free(own.samples);
    return ok;
}

typedef struct Arrival {
    Buffer bytes;
    uint64_t limit;
} Arrival;

static bool take_samples(void *user, Str bytes, Error *error) {
    Arrival *a = user;
    if (a->bytes.size + bytes.size > a->limit) return fail_too_long(error);
    buffer_add(&a->bytes, bytes);
    return !a->bytes.failed || fail_memory(error);
}

static bool decode_by_ffmpeg(Str file, uint64_t limit, Sound *sound, Error *error) {
    _Static_assert(SOUND_RATE == 16000, "it stands in the arguments");
    Arrival arrival = {.limit = limit / 3}; /* the buffer grows by doubling, and is then copied */
    // clang-format off
    const char *arguments[] = {
        "ffmpeg", "-nostdin", "-v", "error", "-protocol_whitelist", "file", "-format_whitelist",
        "wav,w64,mp3,flac,ogg,aac,aiff,caf,amr,au,mov,matroska,asf,avi,mpegts", "-threads", "1", "-i", CHILD_INPUT,
        "-map", "0:a:0", "-rematrix_maxval", "1", "-ac", "1", "-ar", "16000", "-f", "f32le", "pipe:1", NULL};
    // clang-format on
    Child child = {arguments, "ffmpeg", file, system_seconds() + MOST_SECONDS, take_samples, &arrival};
    bool ok = child_run(&child, error) &&
              decode_wave(&(Wave){CODING_FLOATS, 1, SOUND_RATE, sizeof(float), buffer_str(&arrival.bytes)},
                          limit, sound, error);
    buffer_free(&arrival.bytes);
    return ok;
}

bool sound_decode(Str file, uint64_t limit, Sound *sound, Error *error) {
    Wave wave;
    *sound = (Sound){0};
    return find_wave(file, &wave, error) && (is_plain(&wave) ? decode_wave(&wave, limit, sound, error)
                                                             : decode_by_ffmpeg(file, limit, sound, error));
}

uint32_t sound_pieces(Sound sound) {
    return (uint32_t)ceil_div(sound.count, PIECE_SAMPLES);
}

Sound sound_piece(Sound sound, uint32_t number) {
    size_t first = (size_t)number * PIECE_SAMPLES;
    return (Sound){sound.samples + first, MIN(sound.count - first, PIECE_SAMPLES)};
}

uint32_t sound_padded_count(Sound piece) {
    return (uint32_t)MAX(piece.count, LEAST_PIECE);
}
