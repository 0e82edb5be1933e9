"""The engines that run tasks, local and Spark. Both run the same functions, and start only when needed."""
