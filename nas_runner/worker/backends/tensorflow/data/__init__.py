"""`tf.data` pipelines. They serve another backend too, if the user's own code makes one."""
