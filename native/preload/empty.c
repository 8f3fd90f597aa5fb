// empty PLATFORM: prints a shared library with nothing in it. A program of another architecture preloads
// that, where it would otherwise complain of ours on stderr.
#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define PRINTER(bits)                                                                                        \
  static int print_##bits(uint16_t machine, uint32_t flags) {                                                \
    struct image {                                                                                           \
      Elf##bits##_Ehdr header;                                                                               \
      Elf##bits##_Phdr segments[3];                                                                          \
      Elf##bits##_Dyn dynamic[3];                                                                            \
      Elf##bits##_Sym no_symbol;                                                                             \
    };                                                                                                       \
    enum { DYNAMIC = offsetof(struct image, dynamic), NOTHING = offsetof(struct image, no_symbol) };         \
    static struct image image = {                                                                            \
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS##bits, ELFDATA2LSB, EV_CURRENT}, \
                   .e_type = ET_DYN,                                                                         \
                   .e_version = EV_CURRENT,                                                                  \
                   .e_phoff = offsetof(struct image, segments),                                              \
                   .e_ehsize = sizeof image.header,                                                          \
                   .e_phentsize = sizeof *image.segments,                                                    \
                   .e_phnum = 3},                                                                            \
        .segments = {{.p_type = PT_LOAD,                                                                     \
                      .p_flags = PF_R | PF_W,                                                                \
                      .p_filesz = sizeof image,                                                              \
                      .p_memsz = sizeof image,                                                               \
                      .p_align = 0x10000},                                                                   \
                     {.p_type = PT_DYNAMIC,                                                                  \
                      .p_flags = PF_R | PF_W,                                                                \
                      .p_offset = DYNAMIC,                                                                   \
                      .p_vaddr = DYNAMIC,                                                                    \
                      .p_filesz = sizeof image.dynamic,                                                      \
                      .p_memsz = sizeof image.dynamic},                                                      \
                     {.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W}},                                      \
        .dynamic = {{DT_STRTAB, {NOTHING}}, {DT_SYMTAB, {NOTHING}}},                                         \
    };                                                                                                       \
    image.header.e_machine = machine;                                                                        \
    image.header.e_flags = flags;                                                                            \
    return fwrite(&image, sizeof image, 1, stdout) != 1;                                                     \
  }

PRINTER(32)
PRINTER(64)

// The names are glibc's, for $PLATFORM.
int main(int count, char **words) {
  if (count != 2) return 2;
  if (words[1][0] == 'i') return print_32(EM_386, 0);
  if (words[1][0] == 'v') return print_32(EM_ARM, EF_ARM_EABI_VER5);
  return print_64(strcmp(words[1], "aarch64") == 0 ? EM_AARCH64 : EM_X86_64, 0);
}
