# Rscript partitions.R DRAWS N_DRAWS LOSS: prints seconds, expected loss and labels from salso's defaults.
arguments <- commandArgs(trailingOnly = TRUE)
labels <- readBin(arguments[1], "integer", file.size(arguments[1]) / 4)
draws <- matrix(labels, nrow = as.integer(arguments[2]), byrow = TRUE)
loss <- if (arguments[3] == "vi") salso::VI() else salso::binder()
set.seed(0)
seconds <- system.time(estimate <- suppressWarnings(salso::salso(draws, loss = loss)))[["elapsed"]]
cat(seconds, format(salso::partition.loss(draws, estimate, loss), digits = 15), estimate)
