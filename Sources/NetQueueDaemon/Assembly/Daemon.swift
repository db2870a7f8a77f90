import Glibc
import NetQueueCore
import NetQueueCredentials
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem

/// The life of `netqueued`: start, serve, reload, stop.
package enum Daemon {
    /// How long running attempts get to end after SIGTERM.
    private static let grace = Duration.seconds(10)

    package static func main() -> Never {
        do {
            let flags = try DaemonFlags(CommandLine.arguments.dropFirst())
            switch flags.action {
            case .showHelp: print(DaemonFlags.help)
            case .showVersion: print(DaemonFlags.version)
            case .checkConfiguration:
                let file = try DaemonPaths(flags).loadConfiguration().file
                print(file.map { "\($0.printable) is valid" } ?? "there is no configuration file; the defaults apply")
            case .run:
                let signals = try Signal.stream()
                let paths = try DaemonPaths(flags)
                start(try paths.loadConfiguration(), paths: paths, signals: signals)
            }
            exit(0)
        } catch {
            fail(error, status: 2)
        }
    }

    private static func start(_ configuration: Configuration, paths: DaemonPaths, signals: AsyncStream<Signal>) -> Never
    {
        Log.level = configuration.logLevel
        DescriptorLimit.raise()
        Systemd.keepAliveDuringLongWork()
        SQLiteConnection.stopCountingMemory()
        do {
            let loop = try EventLoop.shared()
            loop.takeBackgroundTasks()
            Task(executorPreference: loop) {
                do {
                    try await serve(configuration, paths: paths, signals: signals)
                    Log.flush()
                    exit(0)
                } catch {
                    fail(error, status: 1)
                }
            }
        } catch {
            fail(error, status: 1)
        }
        // This thread is left to take signals.
        while true { pause() }
    }

    private static func serve(_ configuration: Configuration, paths: DaemonPaths, signals: AsyncStream<Signal>)
        async throws
    {
        let services = try await Services(configuration, paths: paths)
        let router = Router(services)
        let server: HTTPServer
        do {
            let listener = try paths.openListener()
            try await services.gateways.apply(configuration.gateways, upstreams: configuration.queue.upstreams)
            server = try await HTTPServer.start(on: listener, limits: Router.limits, handler: router.reply)
        } catch {
            try await services.stop(grace: .zero)
            throw error
        }
        Log.info("netqueued \(netqueueVersion) is ready on \(server.address), with \(services.storageDescription)")
        Systemd.ready()
        services.didStart(on: server.address)

        for await signal in signals {
            guard signal == .reload else { break }
            Systemd.reloading()
            await services.reload()
            Systemd.ready()
        }

        Log.info("stopping")
        Systemd.stopping()
        await server.stopAccepting()
        services.stopIntake()
        async let closed: Void = server.close(within: .seconds(2))
        try await services.stop(grace: grace)
        await closed
        Log.info("stopped")
    }

    private static func fail(_ error: any Error, status: Int32) -> Never {
        Log.error("\(error)")
        Log.flush()
        exit(status)
    }
}
