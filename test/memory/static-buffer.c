// A library whose memory goes with dlclose.
_Alignas(4096) char buffer[1 << 18];
