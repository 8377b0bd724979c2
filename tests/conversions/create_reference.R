# Write reference.json, the glmnet results against which docs/conversions.md is tested.
# Run it in this directory, with the packages glmnet and jsonlite: Rscript create_reference.R
suppressMessages(library(glmnet))
set.seed(1)

n <- 40
X <- matrix(rnorm(n * 5), n) + rnorm(n) / 2
signal <- drop(X %*% c(1, -0.8, 0.5, 0, 0))
X <- round(sweep(X + 1, 2, c(1, 3, 0.5, 2, 1), "*"), 2)
numbers <- round(5 + 3 * signal + 2 * rnorm(n), 2)
targets <- list(
  gaussian = numbers,
  mgaussian = cbind(numbers, round(20 * X[, 3] + 10 * rnorm(n), 2)),
  binomial = as.integer(signal + rlogis(n) > 0),
  multinomial = findInterval(signal + rlogis(n), c(-1, 1)),
  poisson = rpois(n, exp(1 + signal / 2)),
  cox = cbind(time = ceiling(4 * rexp(n, exp(signal / 2))), status = rbinom(n, 1, 0.8))
)
vectors <- list(
  weights = sample(3, n, replace = TRUE),
  offset = round(rnorm(n) / 2, 2),
  foldid = sample(rep(1:4, c(3, 5, 12, 20)))
)

# Call `fitter` with `options`, in which TRUE selects an element of `vectors`, and a family that
# ends in "()" is a family object.
call_glmnet <- function(fitter, options, thresh = 1e-20) {
  y <- targets[[sub("()", "", options$family, fixed = TRUE)]]
  for (name in intersect(names(options), names(vectors))) options[[name]] <- vectors[[name]]
  if (endsWith(options$family, "()")) options$family <- eval(str2lang(options$family))
  control <- list(thresh = thresh, maxit = 1e6, epsnr = 1e-13, mxitnr = 100)
  do.call(fitter, c(list(x = X, y = y, control = control), options))
}

# Return the intercept, if the family has one, and the coefficients, with one row per output.
get_coefficients <- function(fit, ...) {
  values <- coef(fit, ...)
  if (is.list(values)) unname(t(sapply(values, as.vector))) else as.vector(values)
}

models <- list(
  list(family = "gaussian"),
  list(family = "gaussian()"),
  list(family = "mgaussian"),
  list(family = "binomial"),
  list(family = "binomial()"),
  list(family = "multinomial"),
  list(family = "multinomial", type.multinomial = "grouped"),
  list(family = "poisson"),
  list(family = "poisson()"),
  list(family = "cox"),
  list(family = "cox", cox.ties = "efron")
)
variants <- list(
  list(),
  list(alpha = 1),
  list(alpha = 0),
  list(weights = TRUE, offset = TRUE),
  list(standardize = FALSE, weights = TRUE, offset = TRUE),
  list(intercept = FALSE, weights = TRUE, offset = TRUE),
  list(intercept = FALSE, standardize = FALSE),
  list(lower.limits = -0.1, upper.limits = c(0.3, 1, 1, 1, 1)),
  list(penalty.factor = c(0, 1, 2, 7, 3)),
  list(exclude = 2),
  list(penalty.factor = c(0, 1, 2, 7, 3), exclude = 4),
  list(penalty.factor = c(0, 1, 2, Inf, 3))
)
fits <- grids <- relaxed_fits <- cross_validations <- list()
for (model in models) {
  has_one_output <- !model$family %in% c("mgaussian", "multinomial")
  for (variant in variants) {
    if (!has_one_output) variant$offset <- NULL
    if (model$family == "cox" && !is.null(variant$intercept)) next
    options <- modifyList(c(model, alpha = 0.4, lambda = 0.1), variant)
    coefficients <- get_coefficients(call_glmnet(glmnet, options))
    fits <- c(fits, list(list(options = options, coefficients = coefficients)))
  }

  for (alpha in c(1, 0.4)) {
    options <- c(model, alpha = alpha, nlambda = 7, weights = TRUE)
    grids <- c(grids, list(list(options = options, lambda = call_glmnet(glmnet, options)$lambda)))
  }

  options <- c(model, list(weights = TRUE, foldid = TRUE, lambda = signif(0.7^(-4:11), 3)))
  cv <- call_glmnet(cv.glmnet, options, thresh = 1e-14)
  results <- cv[c("cvm", "cvsd", "lambda.min", "lambda.1se")]
  result <- c(list(options = options), lapply(results, unname))
  cross_validations <- c(cross_validations, list(result))

  if (has_one_output) {
    options <- c(model, list(relax = TRUE, lambda = c(0.2, 0.1)))
    fit <- call_glmnet(glmnet, options, thresh = 1e-14)  # the Cox refit fails to reach 1e-20
    coefficients <- get_coefficients(fit, s = 0.1, gamma = 0.25)
    result <- list(options = options, s = 0.1, gamma = 0.25, coefficients = coefficients)
    relaxed_fits <- c(relaxed_fits, list(result))
  }
}

# One case a line.
to_json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(8))
format_cases <- function(cases) sprintf("[\n%s\n]", paste(sapply(cases, to_json), collapse = ",\n"))
inputs <- list(version = format(packageVersion("glmnet")), X = X, targets = targets, vectors = vectors)
cases <- mget(c("fits", "grids", "cross_validations", "relaxed_fits"))
entries <- c(sapply(inputs, to_json), sapply(cases, format_cases))
writeLines(c("{", paste0('"', names(entries), '": ', entries, collapse = ",\n"), "}"), "reference.json")
