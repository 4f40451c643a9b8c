/* Elementary functions that give the same bits on every platform, for integer layers.
 *
 * They use only the operations that IEEE 754 defines exactly, where each libm rounds in its own
 * way. They are good to about 1e-14, and treat NaN and infinity as libm does. */
#pragma once

double exact_exp(double x);
double exact_expm1(double x);
double exact_log(double x);
double exact_log1p(double x);
double exact_cbrt(double x);
/* Loses a bit for each doubling of the result's exponent. */
double exact_pow(double x, double y);

double exact_sigmoid(double x);
double exact_erf(double x);
double exact_erfc(double x);

double exact_sinh(double x);
double exact_cosh(double x);
double exact_tanh(double x);
double exact_asinh(double x);
double exact_acosh(double x);
double exact_atanh(double x);

/* Angles beyond a million radians are left to libm. */
double exact_sin(double x);
double exact_cos(double x);
double exact_tan(double x);
double exact_asin(double x);
double exact_acos(double x);
double exact_atan(double x);
double exact_atan2(double y, double x);
