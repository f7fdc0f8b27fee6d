/* Hashes, base64 and randomness, from OpenSSL and the kernel. */
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <uv.h>

#include "base/memory.h"
#include "ffi.h"

void ls_random_bytes(uint8_t *into, uint32_t length) {
  if (uv_random(NULL, NULL, into, length, 0, NULL) != 0) ls_out_of("randomness");
}

/* OpenSSL looks an algorithm up at every use, unless it was fetched. */
static EVP_MD *sha256;

static void fetch_sha256(void) { sha256 = EVP_MD_fetch(NULL, "SHA256", NULL); }

static const EVP_MD *algorithm(void) {
  static uv_once_t once = UV_ONCE_INIT;
  uv_once(&once, fetch_sha256);
  return sha256;
}

void ls_sha256(const char *data, uint32_t length, uint8_t digest[32]) {
  if (!EVP_Digest(data, length, digest, NULL, algorithm(), NULL)) ls_out_of("memory");
}

void ls_hmac_sha256(const char *key, uint32_t key_length, const char *data, uint32_t length,
                    uint8_t digest[32]) {
  if (!HMAC(algorithm(), key, (int)key_length, (const uint8_t *)data, length, digest, NULL)) {
    ls_out_of("memory");
  }
}

int ls_base64_encode(const char *data, uint32_t length, char *into) {
  return EVP_EncodeBlock((uint8_t *)into, (const uint8_t *)data, (int)length);
}

int ls_base64_decode(const char *text, uint32_t length, char *into) {
  return EVP_DecodeBlock((uint8_t *)into, (const uint8_t *)text, (int)length);
}
