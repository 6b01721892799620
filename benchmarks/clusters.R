# Rscript clusters.R CSV: prints mclust's label for each row of a table of numbers.
suppressMessages(library(mclust))
set.seed(0)
cat(Mclust(read.csv(commandArgs(TRUE)[1]), G = 1:12, verbose = FALSE)$classification)
