import NetQueueDaemon

Daemon.main()
