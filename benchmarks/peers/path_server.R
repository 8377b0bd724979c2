# Fit glmnet on request: `Rscript path_server.R DIRECTORY`. path_server.py describes the protocol.
suppressMessages({ library(glmnet); library(doMC) })
directory <- commandArgs(trailingOnly = TRUE)[1]

read_array <- function(name, type = "double") {
  file <- file.path(directory, name)
  readBin(file, type, file.size(file) / if (type == "double") 8 else 4)
}

send_response <- function(seconds) {
  cat("seconds", seconds, "\n")
  flush(stdout())
}

metadata <- scan(file.path(directory, "metadata"), "", quiet = TRUE)
shape <- as.integer(metadata[1:2])
family_name <- metadata[3]
l1_ratio <- as.numeric(metadata[4])
is_sparse <- metadata[5] == "1"
is_joint <- metadata[6] == "joint"
is_linear <- family_name == "gaussian"
X <- if (is_sparse) {
  new("dgCMatrix", x = read_array("X"), i = read_array("indices", "integer"),
      p = read_array("indptr", "integer"), Dim = shape)
} else matrix(read_array("X"), shape[1])
y <- drop(matrix(read_array("y"), shape[1], byrow = TRUE))
if (family_name == "cox") colnames(y) <- c("time", "status")
offset <- if (file.exists(file.path(directory, "offset"))) read_array("offset")
family <- switch(family_name, gamma = Gamma("log"),
                 gaussian = if (is_joint) "mgaussian" else "gaussian", family_name)
alphas <- read_array("alphas")
fold_indices <- read_array("folds", "integer") + 1
glmnet.control(fdev = 0, devmax = 1)  # disables early termination of the path

send_response(0)
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  fields <- strsplit(line, " ")[[1]]
  mode <- fields[1]
  tol <- as.numeric(fields[2])
  setting <- fields[3]
  thread_count <- as.integer(fields[4])
  registerDoMC(thread_count)
  run_fit <- function(routine, ...) suppressWarnings(routine(
    X, y, family = family, offset = offset, alpha = l1_ratio, lambda = alphas, standardize = FALSE,
    type.gaussian = if (is_linear) setting else "naive",
    type.logistic = if (is_linear) "Newton" else setting,
    type.multinomial = if (is_joint) "grouped" else "ungrouped", cox.ties = "efron",
    control = list(thresh = tol, epsnr = min(1e-6, 10 * tol), maxit = 1e7), ...
  ))
  invisible(gc())
  start <- Sys.time()
  fit <- if (mode == "cv") {
    run_fit(cv.glmnet, foldid = fold_indices, parallel = thread_count > 1)
  } else run_fit(glmnet)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  if (mode == "path") {
    betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
    intercepts <- matrix(if (is.null(fit$a0)) 0 * fit$lambda else fit$a0, length(betas))
    blocks <- lapply(seq_along(betas), function(k) rbind(as.matrix(betas[[k]]), intercepts[k, ]))
    writeBin(as.vector(do.call(rbind, blocks)), file.path(directory, "result"))
  }
  send_response(seconds)
}
