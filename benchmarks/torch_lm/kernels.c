/* The two inner loops of the model, for AVX2 and AVX-512: a product with quantized weights, and attention.
 *
 * Without VNNI, PyTorch widens every four products to 32 bits, which halves its speed. Here 32 products are summed in
 * a 16-bit lane first. That is exact, because `quantize` limits the length of the two vectors that meet in a lane.
 * With VNNI the same integers are summed in 32 bits.
 */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { CHUNK = 64, STEPS = CHUNK / 4, PANEL = 16, TILE = 6 }; /* channels, groups of four, outputs, rows */

/* A Hadamard rotation, times 8. It spreads an outlier over 64 distant channels, and keeps dot products. */
static void rotate(float *row, int width) {
    for (int half = width / 64; half < width; half *= 2)
        for (float *restrict low = row; low < row + width; low += 2 * half)
            for (int i = 0; i < half; i++) {
                float first = low[i], second = low[half + i];
                low[i] = first + second;
                low[half + i] = first - second;
            }
}

/* No value passes `largest`, and no lane's vector is longer than `longest`, before rounding. */
void quantize(const float *rows, int count, int width, float largest, float longest, int zero, uint8_t *restrict values,
              float *scales) {
    float row[width];
    for (long r = 0; r < count; r++) {
        memcpy(row, rows + r * width, sizeof row);
        rotate(row, width);
        float peak = 1e-12f, energy = 0;
        for (int i = 0; i < width; i++) peak = fmaxf(peak, fabsf(row[i]));
        for (float *chunk = row; chunk < row + width; chunk += CHUNK) {
            __m128 sums = {0};
            for (int step = 0; step < STEPS; step++) sums += _mm_loadu_ps(chunk + 4 * step) * _mm_loadu_ps(chunk + 4 * step);
            energy = fmaxf(energy, fmaxf(sums[0] + sums[1], sums[2] + sums[3]));
        }
        float scale = fmaxf(peak / largest, sqrtf(energy) / longest);
        for (int i = 0; i < width; i++) values[r * width + i] = (int)rintf(row[i] / scale) + zero;
        scales[r] = scale / 8;
    }
}

#ifdef __AVX512VNNI__
enum { PANELS = 4, FLOATS = 16, AHEAD = 32 }; /* in a tile; in a vector; cache lines to fetch early */

/* A few rows times four panels. `offsets` undo the rows' offset of 128, so a chunk's own sums are passed over. */
INLINE void tile(const int count, const uint8_t *rows, const float *row_scales, int width, const __m256i *panels,
                 const int32_t *offsets, const float *scales, float *out, int outputs) {
    const __m512i *panel = (const __m512i *)panels;
    long panel_size = width / CHUNK * (STEPS + 1);
    __m512i totals[TILE][PANELS], weights[PANELS];
    UNROLLED for (int r = 0; r < count; r++)
        UNROLLED for (int p = 0; p < PANELS; p++) totals[r][p] = _mm512_loadu_si512(offsets + PANEL * p);
    for (const uint8_t *chunk = rows; chunk < rows + width; chunk += CHUNK, panel += STEPS + 1)
        UNROLLED for (int step = 0; step < STEPS; step++) {
            UNROLLED for (int p = 0; p < PANELS; p++) weights[p] = panel[p * panel_size + step + 1];
            UNROLLED for (int p = 0; p < PANELS; p++) __builtin_prefetch(panel + p * panel_size + step + AHEAD);
            UNROLLED for (int r = 0; r < count; r++) {
                __m512i four = _mm512_set1_epi32(((const int32_t *)(chunk + r * width))[step]);
                UNROLLED for (int p = 0; p < PANELS; p++)
                    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(totals[r][p]) : "v"(four), "v"(weights[p]));
            }
        }
    UNROLLED for (int r = 0; r < count; r++)
        UNROLLED for (int p = 0; p < PANELS; p++) {
            __m512 scale = _mm512_loadu_ps(scales + PANEL * p) * row_scales[r];
            _mm512_storeu_ps(out + r * outputs + PANEL * p, _mm512_cvtepi32_ps(totals[r][p]) * scale);
        }
}
#else
enum { PANELS = 1, FLOATS = 8 };

/* A few rows times one panel. A chunk of the panel starts with the sums that undo the rows' offset of 128. */
INLINE void tile(const int count, const uint8_t *rows, const float *row_scales, int width, const __m256i *panel,
                 const int32_t *offsets, const float *scales, float *out, int outputs) {
    __m256i totals[TILE][2] = {0};
    for (const uint8_t *chunk = rows; chunk < rows + width; chunk += CHUNK, panel += 2 * (STEPS + 1)) {
        __m256i sums[TILE][2], product;
        UNROLLED for (int r = 0; r < count; r++) sums[r][0] = panel[0], sums[r][1] = panel[1];
        UNROLLED for (int step = 0; step < STEPS; step++) {
            __m256i weights[2] = {panel[2 * step + 2], panel[2 * step + 3]};
            UNROLLED for (int r = 0; r < count; r++) {
                __m256i four = _mm256_set1_epi32(((const int32_t *)(chunk + r * width))[step]);
                UNROLLED for (int half = 0; half < 2; half++) /* as intrinsics, these are reordered and spill */
                    __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                                     : "+x"(sums[r][half]), "=&x"(product)
                                     : "x"(four), "x"(weights[half]));
            }
        }
        UNROLLED for (int r = 0; r < count; r++)
            UNROLLED for (int half = 0; half < 2; half++)
                totals[r][half] = _mm256_add_epi32(totals[r][half], _mm256_madd_epi16(sums[r][half], _mm256_set1_epi16(1)));
    }
    for (int r = 0; r < count; r++)
        for (int half = 0; half < 2; half++) {
            __m256 scale = _mm256_loadu_ps(scales + 8 * half) * row_scales[r];
            _mm256_storeu_ps(out + r * outputs + 8 * half, _mm256_cvtepi32_ps(totals[r][half]) * scale);
        }
}
#endif

void multiply(const uint8_t *rows, const float *row_scales, int count, int width, const __m256i *panels,
              const int32_t *offsets, const float *scales, float *out, int outputs) {
    long stride = PANELS * width / CHUNK * 2 * (STEPS + 1), lines = stride / 2, tiles = (count + TILE - 1) / TILE;
    for (int column = 0; column < outputs; column += PANELS * PANEL, panels += stride)
        for (long t = 0, r = 0; t < tiles; t++, r += TILE) {
            for (long line = lines * t / tiles; tiles > 2 && line < lines * (t + 1) / tiles; line++)
                __builtin_prefetch(panels + stride + 2 * line, 0, 2);
#define ROWS(n) case n: tile(n, rows + r * width, row_scales + r, width, panels, offsets + column, scales + column, out + r * outputs + column, outputs); break;
            switch (count - r < TILE ? count - r : TILE) { ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) }
        }
}

typedef float Vector __attribute__((vector_size(FLOATS * sizeof(float))));
enum { QUERIES = 3 * FLOATS };

/* `sums[i] += matrix[i * across + k * along] * factors[k]`, for four values of i. Each has `vectors` of queries. */
INLINE void accumulate(const int vectors, Vector *sums, int count, const float *matrix, int across, int along,
                       const Vector *factors, int terms) {
    Vector held[4][3];
    const float *starts[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        starts[i] = matrix + (i < count ? i : 0) * across;
        UNROLLED for (int v = 0; v < vectors; v++) held[i][v] = i < count ? sums[i * vectors + v] : (Vector){0};
    }
    for (long k = 0; k < terms; k++) {
        Vector factor[3];
        UNROLLED for (int v = 0; v < vectors; v++) factor[v] = factors[k * vectors + v];
        UNROLLED for (int i = 0; i < 4; i++) {
            Vector value = starts[i][k * along] - (Vector){0};
            UNROLLED for (int v = 0; v < vectors; v++)
                __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(held[i][v]) : "v"(value), "v"(factor[v]));
        }
    }
    UNROLLED for (int i = 0; i < 4; i++)
        UNROLLED for (int v = 0; v < vectors; v++)
            if (i < count) sums[i * vectors + v] = held[i][v];
}

typedef struct { const float *keys, *values; int length; } Memory; /* by token and channel */

/* Up to three vectors of queries of one key head. Query q sees the `seen[q]` first tokens of the two memories. */
INLINE void attend_tile(const int vectors, int count, const float **queries, float **results, const int *seen,
                        Memory memories[2], int channels) {
    const int lanes = FLOATS * vectors, length = seen[count - 1];
    Vector asked[channels * vectors], mixed[channels * vectors], scores[length * vectors];
    memset(asked, 0, sizeof asked), memset(mixed, 0, sizeof mixed), memset(scores, 0, sizeof scores);
    float *flat = (float *)scores, peaks[QUERIES], totals[QUERIES] = {0};
    for (int q = 0; q < count; q++)
        for (int c = 0; c < channels; c++) ((float *)asked)[c * lanes + q] = queries[q][c] / sqrtf(channels);
    int lengths[2] = {memories[0].length, length - memories[0].length};
    for (int m = 0; m < 2; m++)
        for (int t = 0; t < lengths[m]; t += 4)
            accumulate(vectors, scores + (m * lengths[0] + t) * vectors, lengths[m] - t, memories[m].keys + t * channels,
                       channels, 1, asked, channels);
    for (int q = 0; q < count; q++)
        for (int t = seen[q]; t < length; t++) flat[t * lanes + q] = -1e9f;
    memcpy(peaks, flat, lanes * sizeof(float));
    for (int t = 0; t < length; t++)
        _Pragma("omp simd") for (int q = 0; q < lanes; q++) peaks[q] = fmaxf(peaks[q], flat[t * lanes + q]);
    for (int t = 0; t < length; t++)
        _Pragma("omp simd") for (int q = 0; q < lanes; q++)
            totals[q] += flat[t * lanes + q] = expf(fmaxf(flat[t * lanes + q] - peaks[q], -60));
    for (int m = 0; m < 2; m++)
        for (int t = 0; t < lengths[m]; t += 64) /* so that the values stay in the first cache */
            for (int c = 0; c < channels; c += 4)
                accumulate(vectors, mixed + c * vectors, 4, memories[m].values + t * channels + c, 1, channels,
                           scores + (m * lengths[0] + t) * vectors, lengths[m] - t < 64 ? lengths[m] - t : 64);
    for (int q = 0; q < count; q++)
        for (int c = 0; c < channels; c++) results[q][c] = ((float *)mixed)[c * lanes + q] / totals[q];
}

/* One new token's queries for one key head. So few would leave most lanes of a tile empty, so lanes are channels. */
INLINE void attend_one(const int channels, int group, const float *queries, float *results, Memory memories[2]) {
    const int length = memories[0].length + memories[1].length, vectors = channels / FLOATS;
    float scores[group][length];
    for (int m = 0, seen = 0; m < 2; m++)
        for (const float *key = memories[m].keys; key < memories[m].keys + memories[m].length * channels; key += channels, seen++) {
            for (int c = 0; c < channels; c += 16) __builtin_prefetch(key + 1024 + c);
            for (int q = 0; q < group; q++) {
                float sum = 0;
                _Pragma("omp simd reduction(+ : sum)") for (int c = 0; c < channels; c++) sum += queries[q * channels + c] * key[c];
                scores[q][seen] = sum / sqrtf(channels);
            }
        }
    for (int q = 0; q < group; q++) {
        float peak = -1e9f, total = 0;
        for (int t = 0; t < length; t++) peak = fmaxf(peak, scores[q][t]);
        _Pragma("omp simd reduction(+ : total)") for (int t = 0; t < length; t++) total += scores[q][t] = expf(fmaxf(scores[q][t] - peak, -60));
        Vector mixed[128 / FLOATS] = {0};
        for (int m = 0, seen = 0; m < 2; m++)
            for (int t = 0; t < memories[m].length; t++, seen++) {
                const Vector *value = (const Vector *)(memories[m].values + t * channels);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    __builtin_prefetch(value + 1024 / FLOATS + v);
                    mixed[v] += scores[q][seen] * value[v];
                }
            }
        UNROLLED for (int v = 0; v < vectors; v++) ((Vector *)(results + q * channels))[v] = mixed[v] / total;
    }
}

/* One sequence's new tokens, each with its query, key and value heads. The keys and values are appended to `own`.
 * `shared` and `own` are by key or value, head, token and channel, and have `*_stride` floats for each head.
 * The two ways round differently, so `is_writing` chooses, and not `count`, which depends on the other requests. */
void attend(const float *tokens, int count, int heads, int key_heads, int channels, const float *shared,
            int shared_length, int shared_stride, float *own, int filled, int own_stride, int is_writing, float *out) {
    int group = heads / key_heads, width = (heads + 2 * key_heads) * channels;
    for (int t = 0; t < count; t++)
        for (int h = 0; h < 2 * key_heads; h++)
            memcpy(own + h * own_stride + (filled + t) * channels, tokens + t * width + (heads + h) * channels,
                   channels * sizeof(float));
    for (int h = 0; h < key_heads; h++) {
        Memory memories[2] = {{shared + h * shared_stride, shared + (key_heads + h) * shared_stride, shared_length},
                              {own + h * own_stride, own + (key_heads + h) * own_stride, filled + count}};
        if (is_writing && (channels == 64 || channels == 128)) {
            const int start = h * group * channels;
            if (channels == 64) attend_one(64, group, tokens + start, out + start, memories);
            else attend_one(128, group, tokens + start, out + start, memories);
            continue;
        }
        for (int first = 0; first < count * group; first += QUERIES) {
            const float *queries[QUERIES];
            float *results[QUERIES];
            int seen[QUERIES], size = count * group - first < QUERIES ? count * group - first : QUERIES;
            for (int q = 0; q < size; q++) {
                int t = (first + q) / group, head = h * group + (first + q) % group;
                queries[q] = tokens + t * width + head * channels;
                results[q] = out + (t * heads + head) * channels;
                seen[q] = shared_length + filled + t + 1;
            }
            if (size > 2 * FLOATS) attend_tile(3, size, queries, results, seen, memories, channels);
            else if (size > FLOATS) attend_tile(2, size, queries, results, seen, memories, channels);
            else attend_tile(1, size, queries, results, seen, memories, channels);
        }
    }
}
