/* Elementary functions from their series, after reducing the argument. */
#include "layers/exact_math.h"

#include <math.h>
#include <stdbool.h>

/* Constants in parts whose leading ones have trailing zeros, so that multiples of them are
 * exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define HALF_PI_HIGH 0x1.921fb544p0
#define HALF_PI_MIDDLE 0x1.0b4611a6p-34
#define HALF_PI_LOW 0x1.3198a2e037073p-69
#define LARGEST_ANGLE 0x1p20

/* The sum of x^k / (first + k * step)! over k. */
static double factorial_series(double x, int first, int step) {
  /* clang-format off */
  static const double inverses[] = {
      1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880,
      1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800, 1.0 / 87178291200,
      1.0 / 1307674368000, 1.0 / 20922789888000};
  /* clang-format on */
  double sum = 0;
  for (int n = first + (16 - first) / step * step; n >= first; n -= step)
    sum = sum * x + inverses[n];
  return sum;
}

/* The sum of x^k / (2k + 1) over k, for x up to 0.04. */
static double odd_series(double x) {
  double sum = 0;
  for (int n = 23; n > 0; n -= 2) sum = sum * x + 1.0 / n;
  return sum;
}

double exact_exp(double x) {
  if (!(fabs(x) < 750)) return x < 0 ? 0 : x * INFINITY;
  double twos = rint(x * M_LOG2E), rest = x - twos * LN2_HIGH - twos * LN2_LOW;
  return ldexp(factorial_series(rest, 0, 1), (int)twos);
}

double exact_expm1(double x) {
  return fabs(x) < 0.5 ? x * factorial_series(x, 1, 1) : exact_exp(x) - 1;
}

/* log(1 + x) as 2 atanh(x / (2 + x)). */
static double log1p_near_zero(double x) {
  double ratio = x / (2 + x);
  return 2 * ratio * odd_series(ratio * ratio);
}

double exact_log(double x) {
  if (x <= 0) return x == 0 ? -INFINITY : NAN;
  if (!isfinite(x)) return x;
  int twos;
  double mantissa = frexp(x, &twos);
  if (mantissa < M_SQRT1_2) {
    mantissa *= 2;
    twos--;
  }
  return twos * LN2_HIGH + (log1p_near_zero(mantissa - 1) + twos * LN2_LOW);
}

double exact_log1p(double x) { return fabs(x) < 0.25 ? log1p_near_zero(x) : exact_log(1 + x); }

double exact_cbrt(double x) {
  if (x == 0 || !isfinite(x)) return x;
  double root = copysign(exact_exp(exact_log(fabs(x)) / 3), x);
  return root - (root - x / (root * root)) / 3;
}

double exact_pow(double x, double y) {
  /* C defines these results exactly. */
  if (!isfinite(x) || !isfinite(y) || x == 0 || (x < 0 && y != rint(y))) return pow(x, y);
  double size = exact_exp(y * exact_log(fabs(x)));
  return x < 0 && fmod(y, 2) != 0 ? -size : size;
}

double exact_sigmoid(double x) {
  double small = exact_exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

#define ERF_SERIES_END 2.0

double exact_erf(double x) {
  if (!(fabs(x) < ERF_SERIES_END)) return isnan(x) ? x : copysign(1 - exact_erfc(fabs(x)), x);
  double term = x, sum = x;
  for (int n = 3; fabs(term) > fabs(sum) * 0x1p-54; n += 2) {
    term *= 2 * x * x / n;
    sum += term;
  }
  return M_2_SQRTPI * exact_exp(-x * x) * sum;
}

double exact_erfc(double x) {
  if (!(x >= ERF_SERIES_END)) return 1 - exact_erf(x);
  double fraction = x; /* Laplace's continued fraction */
  for (int n = 6 + (int)(220 / (x * x)); n > 0; n--) fraction = x + 0.5 * n / fraction;
  return 0.5 * M_2_SQRTPI * exact_exp(-x * x) / fraction;
}

double exact_cosh(double x) {
  double root = exact_exp(fabs(x) / 2); /* exp(x) overflows before cosh(x) does */
  return 0.5 * root * root + 0.5 / (root * root);
}

double exact_tanh(double x) {
  double below = exact_expm1(-2 * fabs(x));
  return copysign(below / (2 + below), x);
}

double exact_sinh(double x) { return exact_tanh(x) * exact_cosh(x); }

double exact_asinh(double x) {
  double size = fabs(x);
  if (size > 0x1p30) return copysign(exact_log(size) + M_LN2, x);
  return copysign(exact_log1p(size + x * x / (1 + sqrt(1 + x * x))), x);
}

double exact_acosh(double x) {
  if (x < 1) return NAN;
  return x > 0x1p30 ? exact_log(x) + M_LN2 : exact_log1p(x - 1 + sqrt((x - 1) * (x + 1)));
}

double exact_atanh(double x) { return 0.5 * (exact_log1p(x) - exact_log1p(-x)); }

/* The sine of x plus `quarters` right angles. */
static double sine_turned(double x, int quarters) {
  double turns = rint(x * M_2_PI);
  double rest = x - turns * HALF_PI_HIGH - turns * HALF_PI_MIDDLE - turns * HALF_PI_LOW;
  unsigned quadrant = (unsigned)((int)turns + quarters);
  double value = quadrant & 1 ? factorial_series(-rest * rest, 0, 2)
                              : rest * factorial_series(-rest * rest, 1, 2);
  return quadrant & 2 ? -value : value;
}

double exact_sin(double x) {
  return x != 0 && fabs(x) < LARGEST_ANGLE ? sine_turned(x, 0) : sin(x);
}
double exact_cos(double x) { return fabs(x) < LARGEST_ANGLE ? sine_turned(x, 1) : cos(x); }
double exact_tan(double x) { return exact_sin(x) / exact_cos(x); }

double exact_atan(double x) {
  bool steep = fabs(x) > 1;
  double slope = steep ? 1 / fabs(x) : fabs(x);
  for (int halvings = 0; halvings < 2; halvings++) slope /= 1 + sqrt(1 + slope * slope);
  double angle = 4 * slope * odd_series(-slope * slope);
  return copysign(steep ? M_PI_2 - angle : angle, x);
}

double exact_atan2(double y, double x) {
  bool same_size = fabs(y) == fabs(x); /* two zeros or two infinities have no quotient */
  double angle = exact_atan(same_size ? y != 0 : fabs(y / x));
  return copysign(signbit(x) ? M_PI - angle : angle, y);
}

double exact_asin(double x) { return exact_atan2(x, sqrt((1 - x) * (1 + x))); }
double exact_acos(double x) { return exact_atan2(sqrt((1 - x) * (1 + x)), x); }
