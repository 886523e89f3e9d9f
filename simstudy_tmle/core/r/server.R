# Serves a user's R functions to session.py, with base R alone.
#
# A line on standard input says that a request is in a file. The reply goes to another, so nothing that R prints can
# reach it. The user's code has the global environment to itself.
local(envir = new.env(parent = baseenv()), {
  folder <- commandArgs(trailingOnly = TRUE)[[1]]
  done <- commandArgs(trailingOnly = TRUE)[[2]]
  kept <- new.env()  # the functions that calls have returned, by number
  count <- 0

  # The format is described in wire.py.
  decode <- function(input) {
    head <- readBin(input, "integer", 2, size = 4, endian = "little")
    numbers <- function() readBin(input, "double", head[2], endian = "little")
    items <- function() lapply(seq_len(head[2]), function(i) decode(input))
    switch(head[1] + 1,
      NULL,
      numbers(),
      numbers() != 0,
      `Encoding<-`(readBin(input, "character", head[2]), "UTF-8"),
      items(),
      { names <- decode(input); `names<-`(items(), names) }
    )
  }

  encode <- function(value) {
    head <- function(kind, length) writeBin(as.integer(c(kind, length)), raw(), size = 4, endian = "little")
    if (is.null(value)) return(head(0, 0))
    if (is.numeric(value) || is.logical(value)) {
      return(c(head(1, length(value)), writeBin(as.double(value), raw(), endian = "little")))
    }
    if (is.list(value)) {
      return(c(head(5, length(value)), encode(as.character(names(value))), unlist(lapply(unname(value), encode))))
    }
    is_native <- is.character(value) && !all(validUTF8(value))
    texts <- if (is_native) enc2utf8(value) else if (is.character(value)) value else class(value)
    bytes <- writeBin(texts, raw(), useBytes = TRUE)
    c(head(3, length(bytes)), bytes)
  }

  as_matrix <- function(table) {
    values <- table$values
    values[is.nan(values)] <- NA
    matrix(values, table$rows, length(table$names), dimnames = list(NULL, table$names))
  }

  as_frame <- function(table) {
    values <- as_matrix(table)
    columns <- lapply(seq_along(table$names), function(j) as.vector(values[, j]))
    names(columns) <- table$names
    for (name in names(table$levels)) {
      levels <- table$levels[[name]]
      columns[[name]] <- factor(columns[[name]], seq_along(levels) - 1, levels)
    }
    structure(columns, class = "data.frame", row.names = c(NA, -as.integer(table$rows)))
  }

  # What a function returned, as named vectors. A function in it stays here, and its number is sent.
  answer <- function(value) {
    if (is.numeric(value) && "estimate" %in% names(value)) value <- as.list(value)
    if (!is.list(value) || is.null(names(value))) value <- list(value = if (is.list(value)) "list" else value)
    if (anyDuplicated(names(value)) || !all(nzchar(names(value)))) stop("each entry of its list needs a name of its own")
    is_function <- vapply(value, is.function, TRUE)
    numbers <- lapply(value[is_function], function(each) {
      count <<- count + 1
      assign(sprintf("%.0f", count), each, envir = kept)
      count
    })
    list(values = lapply(value[!is_function], function(each) if (is.list(each)) "list" else each), functions = numbers)
  }

  call_function <- function(request) {
    target <- if (is.character(request$target)) globalenv()[[request$target]] else kept[[sprintf("%.0f", request$target)]]
    data <- if (request$is_frame) as_frame(request$table) else as_matrix(request$table)
    # Through a name, so that an error's call does not spell out the data.
    answer(do.call(function(...) target(data, ...), as.list(request$arguments)))
  }

  # `files` holds the code by file name. source() reads through it, so that workers need no files and edits are seen.
  load_code <- function(request) {
    files <- request$files
    code <- list()
    is_loading <- TRUE
    on.exit(is_loading <- FALSE)
    run <- function(file, local = FALSE, ...) {
      if (is.null(files[[file]])) {
        if (!is_loading) stop("source() a file at the top of the plugin too, so that an edit to it is noticed")
        beside <- file.path(request$folder, file)
        files[[file]] <<- readLines(if (file.exists(beside)) beside else file, warn = FALSE, encoding = "UTF-8")
      }
      text <- sub("^\ufeff", "", files[[file]])
      expressions <- parse(text = text, srcfile = file, keep.source = FALSE, encoding = "UTF-8")
      if (is_loading) code[[length(code) + 1]] <<- expressions
      home <- if (isTRUE(local)) parent.frame() else if (is.environment(local)) local else globalenv()
      invisible(list(value = eval(expressions, home)))
    }
    attach(list(source = run), name = "simstudy_tmle", warn.conflicts = FALSE)
    run(request$name)

    functions <- Filter(is.function, as.list(globalenv(), sorted = TRUE))
    named <- unlist(lapply(code, all.names))
    packages <- sort(intersect(c("base", named, .packages()), dir(.libPaths())), method = "radix")
    list(
      arguments = lapply(functions, function(each) as.character(names(formals(each)))),
      estimands = lapply(functions, function(each) attr(each, "estimands")),
      files = files,
      code = unlist(lapply(code, deparse, control = c("keepInteger", "keepNA", "niceNames", "digits17"))),
      packages = sapply(packages, function(name) as.character(utils::packageVersion(name)[, 1:2]), simplify = FALSE)
    )
  }

  serve <- function(request) {
    rm(list = sprintf("%.0f", request$forget), envir = kept)
    set.seed(request$seed, kind = "Mersenne-Twister", normal.kind = "Inversion", sample.kind = "Rejection")
    warned <- character()
    calls <- character()
    reply <- tryCatch(
      withCallingHandlers(
        if (is.null(request$files)) call_function(request) else load_code(request),
        warning = function(condition) {
          if (length(warned) < 5) warned <<- c(warned, conditionMessage(condition)[1])
          invokeRestart("muffleWarning")
        },
        error = function(condition) calls <<- vapply(sys.calls(), function(call) deparse(call[[1]], nlines = 1), "")
      ),
      error = function(condition) list(error = conditionMessage(condition), kind = class(condition), calls = calls)
    )
    c(reply, list(warnings = warned))
  }

  options(device = function(...) grDevices::pdf(NULL))
  repeat {
    input <- file("stdin", "r")
    line <- readLines(input, 1)
    close(input)
    if (!length(line)) break
    input <- file(file.path(folder, "request"), "rb")
    request <- decode(input)
    close(input)
    writeBin(encode(serve(request)), file.path(folder, "reply"))
    while (sink.number() > 0) sink()
    cat("\n", done, "\n", sep = "")
    flush(stdout())
  }
})
