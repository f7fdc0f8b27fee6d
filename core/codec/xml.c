/* XML as a flat list of tags and text, from expat. */
#include <expat.h>
#include <stdio.h>

#include "base/memory.h"
#include "ffi.h"

static void on_start(void *out, const char *name, const char **attributes) {
  (void)attributes;
  fprintf(out, "%c<%s%c", '\0', name, '\0');
}

static void on_end(void *out, const char *name) { fprintf(out, "%c>%s%c", '\0', name, '\0'); }

static void on_text(void *out, const char *text, int length) {
  fwrite(text, 1, (size_t)length, out);
}

char *ls_xml_flatten(const char *text, uint32_t length, size_t *flat_length) {
  char *flat;
  FILE *out = open_memstream(&flat, flat_length);
  XML_Parser parser = XML_ParserCreate(NULL);
  if (!out || !parser) ls_out_of("memory");
  XML_SetUserData(parser, out);
  XML_SetElementHandler(parser, on_start, on_end);
  XML_SetCharacterDataHandler(parser, on_text);
  bool is_xml = XML_Parse(parser, text, (int)length, true) == XML_STATUS_OK;
  XML_ParserFree(parser);
  if (fclose(out) != 0) ls_out_of("memory");
  if (!is_xml) *flat_length = 0;
  return flat;
}
