// The discrete Fourier transform along one axis.
//
// TS_KERNEL_FFT: the unscaled transform of each row of in[0] into out[0], both contiguous. A real
// operand beside a complex one means the half spectrum. in[0] may be overwritten.
#ifndef TS_FFT_H
#define TS_FFT_H

#include "tensor/core/device.h"

typedef struct {
    int64_t length; // of the signal; the input is cut, or padded with zeros, to fit
    bool inverse;
    bool real; // the signal is real, and only half of its spectrum is kept
} ts_fft_parameters;

// The result is multiplied by `scale`.
ts_tensor *ts_fft(const ts_tensor *x, int64_t axis, ts_fft_parameters p, double scale);

#endif
