"""Integrals, expectations and the rules of probability. A true claim stands beside a false one where it can."""

import pytest

GAUSSIAN = r"$\mu \in \mathbb{R}^n$, $\Sigma \succ 0$, $x \sim \mathcal{N}(\mu, \Sigma)$. "
UNDER_NORMAL = r"\mathbb{E}_{z \sim \mathcal{N}(m, s^2)}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$$\int_0^1 t \, dt = \frac12$$ $$\int_0^\infty x e^{-2x} dx = \frac12$$", "pass fail"),
        (r"$$\frac{d}{db} \int_0^b g(t) \, dt = g(b)$$", "pass"),
        (r"$$\int_{-\infty}^\infty \frac{1}{1+x^2} dx = \pi$$", "pass"),
        (r"$$\int_0^1 \int_0^x xy \, dy \, dx = \frac18$$ $$\int_0^1 \int_0^x xy \, dy \, dx = \frac14$$", "pass fail"),
        (r"$a, b > 0$ $$\int_0^\infty x^{a-1} e^{-bx} dx = \frac{\Gamma(a)}{b^a}$$", "pass"),
        (r"$a, b > 0$ $$\int_0^1 x^{a-1} (1-x)^{b-1} dx = B(a, b)$$", "pass"),
        (r"$a > 0$ $$\frac{d}{da} \log \Gamma(a) = \psi(a)$$ $$\psi(a+1) = \psi(a) - \frac1a$$", "pass fail"),
        (r"$$\int_0^\infty \frac{1}{1+x} dx = 5$$", "unchecked"),  # it diverges
        (r"$$\int_0^1 \int_0^x y \, dy \, dx = \frac13$$", "fail"),
        (r"$$\int 2x \, dx = x^2$$", "unchecked"),
    ],
)
def test_integrals(verdicts, text, expected):
    assert verdicts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GAUSSIAN + r"$$\mathbb{E}[x^T x] = \mathrm{tr}(\Sigma) + \mu^T \mu$$", "pass"),
        (GAUSSIAN + r"$$\mathbb{E}[x x^T] = \Sigma - \mu \mu^T$$", "fail"),
        (r"$$KL(N(m, s^2) || N(0, 1)) = \frac12 (s^2 + m^2 - 1 - \log s^2)$$", "pass"),
        (r"$$KL(N(m, s^2) || N(0, 1)) = \frac12 (s^2 + m^2 - 1 + \log s^2)$$", "fail"),
        (r"$$q(z) = \mathcal{N}(m, s^2)$$ $$H(q) = \frac12 \log(2 \pi e s^2)$$", "pass"),
        (rf"$$\nabla_m {UNDER_NORMAL}[f(z)] = {UNDER_NORMAL}[f(z) (z - m) / s^2]$$", "pass"),
        (r"$$Var(X + Y) = Var(X) + Var(Y) - 2 Cov(X, Y)$$", "fail"),
        (r"$$E = \begin{bmatrix} 1 & 0 \\ 0 & 2 \end{bmatrix}$$ $x \sim N(0, I)$ $$E(u + v) = E u + E v$$", "pass"),
    ],
)
def test_expectations(verdicts, text, expected):
    assert verdicts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$$p(z \mid x) = \frac{p(x \mid z) p(z)}{p(x)}$$", "pass"),
        (r"$$p(z \mid x) = \frac{p(x \mid z) p(x)}{p(z)}$$", "fail"),
        (r"$$p(z|x) \propto p(x|z) p(z)$$ $$\sum_z p(z|x) = 1$$", "pass pass"),
        (r"$$p(x) = \sum_{k=1}^K p(z=k) p(x|z=k)$$", "pass"),
        (r"$$\log p(x) \ge \mathbb{E}_{q(z)} \log \frac{p(x,z)}{q(z)}$$", "pass"),
        (r"$$\log p(x) \le \mathbb{E}_{q(z)} \log \frac{p(x,z)}{q(z)}$$", "fail"),
        (r"$x$ and $y$ are independent given $z$, so $$p(x,y|z) p(z) = p(x|z) p(y|z) p(z)$$", "unchecked"),
        (r"$$p(x_1, \dots, x_n, y) = p(y \mid x_1, x_2, \dots, x_n) p(x_1, \dots, x_n)$$", "pass"),
        (r"$$\log p(x) = \mathbb{E}_{q(z)}[\log p(x,z) - \log q(z)] + KL(q(z) \| p(z))$$", "unchecked"),
        (r"$$p(z \mid x) \propto p(x \mid z)$$", "unchecked"),
        (r"$$X \mid Z = 0 \sim N(5, 1)$$", ""),
    ],
)
def test_unspecified_distributions_are_random_tables(verdicts, text, expected):
    assert verdicts(text) == expected


def test_a_divergence_of_vectors_is_an_ordinary_function(verdicts):
    page = r"$P(y \mid x)$, $P_i > 0$, $Q_i > 0$ $$D_{KL}(P \| Q) = \sum_i P_i \log \frac{P_i}{Q_i}$$"
    assert verdicts(page + r"$$\frac{\partial D_{KL}}{\partial Q_i} = -\frac{P_i}{Q_i}$$") == "pass"
