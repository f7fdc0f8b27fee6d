/* Works out a CSV file's separator, and which of its first rows is the header. */
#include <strings.h>

#include "codec/scan.h"
#include "reader/csv_row.h"

enum { SAMPLE_ROWS = 20, SAMPLE_BYTES = 4 << 20 };

typedef struct {
  const char *start;
  size_t cells, width;
  uint64_t numbers; /* bit n: cell n starts with a digit */
  bool spaced;      /* a space follows its first separator */
  bool after_blank;
} sampled_row;

/* The first rows that are not blank, as one separator cuts them. */
typedef struct {
  sampled_row rows[SAMPLE_ROWS];
  size_t count;
  size_t header;
  size_t agreeing; /* rows from the header on that have as many cells */
} row_sample;

static size_t count_with_cells(const row_sample *sample, size_t from, size_t cells) {
  size_t count = 0;
  for (size_t i = from; i < sample->count; i++) count += sample->rows[i].cells == cells;
  return count;
}

/* Whether the one-cell row above a table's first may be its header after all: that first row looks
 * like data, or it has two cells and nothing sets it apart from the next. */
static bool is_doubtful(const row_sample *sample, size_t first) {
  const sampled_row *row = &sample->rows[first];
  uint64_t numbers_below = first + 1 < sample->count ? row[1].numbers : 0;
  if (row->after_blank || numbers_below & ~row->numbers) return false;
  return row->numbers != 0 || (row->width == 2 && (row[-1].cells == 2 || row->spaced));
}

/* Above a table may stand titles, which fill one cell, and a block of notes that a blank row sets
 * off and that is narrower than the table. Anything else could be a header, so it is taken as one.
 */
static size_t choose_header(const row_sample *sample) {
  size_t first = 0;
  while (first < sample->count && sample->rows[first].width <= 1) first++;
  if (first == sample->count) return 0;
  size_t widest = sample->rows[first].width;
  for (size_t i = first + 1; i < sample->count; i++) {
    const sampled_row *row = &sample->rows[i];
    bool rules_below = count_with_cells(sample, i, row->cells) * 2 > sample->count - i;
    if (row->after_blank && row->width > widest && rules_below && i + 1 < sample->count) return i;
    widest = LS_MAX(widest, row->width);
  }
  /* One stray separator does not turn the rest of a single column into titles. */
  size_t agreeing = count_with_cells(sample, first, sample->rows[first].cells);
  bool is_table = agreeing > 1 && agreeing * 2 > sample->count - first;
  return first > 0 && is_table && !is_doubtful(sample, first) ? first : 0;
}

static sampled_row describe_row(const ls_csv_framing *csv, size_t width) {
  sampled_row row = {.cells = csv->cell_count, .width = width};
  for (size_t i = 0; i < LS_MIN(csv->cell_count, 64); i++) {
    ls_slice text = ls_trimmed(csv->cells[i].text);
    if (text.length > 0 && ls_is_digit(text.data[text.data[0] == '-']))
      row.numbers |= UINT64_C(1) << i;
  }
  row.spaced = width > 1 && csv->cells[1].text.data[0] == ' ';
  return row;
}

static bool take_sample(ls_framer *framer, char separator, const char *at, const char *end,
                        bool last, row_sample *sample) {
  sample->count = 0;
  for (bool after_blank = false; sample->count < SAMPLE_ROWS && !(last && at == end);) {
    ls_row row = ls_csv_read_row(&framer->csv, separator, at, end, last);
    if (row.verdict == LS_ROW_UNFINISHED) return false;
    bool stray = row.verdict == LS_ROW_STRAY_QUOTE;
    if (stray || row.width > 0) {
      sampled_row *sampled = &sample->rows[sample->count++];
      *sampled = stray ? (sampled_row){.width = 1} : describe_row(&framer->csv, row.width);
      sampled->start = at;
      sampled->after_blank = after_blank;
    }
    after_blank = !stray && row.width == 0;
    at = row.next;
  }
  sample->header = framer->options->header_line ? 0 : choose_header(sample);
  sample->agreeing =
      sample->count ? count_with_cells(sample, sample->header, sample->rows[sample->header].cells)
                    : 0;
  return true;
}

static size_t header_width(const row_sample *sample) {
  return sample->count > 0 ? sample->rows[sample->header].width : 0;
}

/* A separator that cuts the header beats one that does not; then more rows that agree; then the
 * earlier header, since "1,5;2,5" under "a;b" agrees on commas too; then more cells. */
static bool is_better(const row_sample *candidate, const row_sample *best) {
  if (header_width(candidate) <= 1) return false;
  if (header_width(best) <= 1) return true;
  if (candidate->agreeing != best->agreeing) return candidate->agreeing > best->agreeing;
  if (candidate->header != best->header) return candidate->header < best->header;
  return header_width(candidate) > header_width(best);
}

bool ls_csv_find_header(ls_framer *framer, ls_slice text, bool last, const char **header) {
  const char *at = text.data;
  const char *end = at + text.length;
  /* Rows too long to sample must not hold the file up for ever. */
  last =
      last || framer->cut_off || text.length > LS_MIN(framer->options->max_message, SAMPLE_BYTES);
  char separators[] = ",;\t|";
  if (framer->options->separator) strcpy(separators, (char[]){framer->options->separator, '\0'});

  const char *next;
  if (text.length > 4 && strncasecmp(at, "sep=", 4) == 0 &&
      ls_csv_line_end(at, end, last, &next) == at + 5) {
    if (!next) return false;
    strcpy(separators, (char[]){at[4], '\0'}); /* Excel's own way to say it */
    at = next;
  }
  for (uint32_t line = 1 + (at > text.data); line < framer->options->header_line && at < end;
       line++) {
    ls_csv_line_end(at, end, last, &at);
    if (!at) return false;
  }

  row_sample best = {0};
  char chosen = ',';
  for (const char *separator = separators; *separator; separator++) {
    row_sample candidate;
    if (!take_sample(framer, *separator, at, end, last, &candidate)) return false;
    if (separator == separators || is_better(&candidate, &best)) {
      best = candidate;
      chosen = *separator;
    }
  }
  framer->csv.separator = chosen;
  *header = best.count > 0 ? best.rows[best.header].start : end;
  return true;
}
