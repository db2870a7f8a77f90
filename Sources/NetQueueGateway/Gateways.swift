import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// The gateways that the configuration asks for, each on its own listening socket.
package actor Gateways {
    /// The socket API's routes under `/v1/jobs`. `path` holds the decoded segments that follow `jobs`.
    package typealias JobRouteHandler =
        @Sendable (_ request: ServerRequest, _ path: [String]) async throws -> RawResponse

    /// What every gateway is made from.
    struct Dependencies: Sendable {
        let relay: Relay.Dependencies
        let queue: JobQueue
        let scratchFolder: String
        let jobRoutes: JobRouteHandler
    }

    /// Lets a server go on, connections and all, with the gateway of a newer configuration.
    private final class Slot: Sendable {
        private let gateway: Mutex<Gateway>

        init(_ gateway: Gateway) { self.gateway = Mutex(gateway) }

        var current: Gateway { gateway.withLock { $0 } }

        func replace(with newer: Gateway) { gateway.withLock { $0 = newer } }
    }

    /// How long requests under way have when their gateway is taken out of the configuration.
    private static let grace = Duration.seconds(10)

    private let parts: Dependencies
    private var running: [ListenAddress: (server: HTTPServer, slot: Slot)] = [:]

    package init(
        relay: Relay.Dependencies, queue: JobQueue, scratchFolder: String, jobRoutes: @escaping JobRouteHandler
    ) {
        parts = Dependencies(relay: relay, queue: queue, scratchFolder: scratchFolder, jobRoutes: jobRoutes)
    }

    /// Starts, changes and stops gateways. If an address cannot be had it throws, and nothing has changed.
    package func apply(_ settings: [String: GatewaySettings], upstreams: [String: Upstream]) async throws {
        let wanted = gateways(for: settings, upstreams: upstreams)
        var listeners: [ListenAddress: ListeningSocket] = [:]
        for (address, gateway) in wanted where running[address] == nil {
            do {
                listeners[address] = try ListeningSocket(address)
            } catch {
                throw InputError("upstream.\(gateway.upstream.name).listen: \(error)")
            }
        }

        for (address, gateway) in wanted {
            gateway.silence.update(gateway.upstream)
            running[address]?.slot.replace(with: gateway)
            guard let listener = listeners[address] else { continue }
            let slot = Slot(gateway)
            let server = try await HTTPServer.start(on: listener) { request, _ in
                let gateway = slot.current
                return gateway.immediateReply(to: request).map { .ready($0) }
                    ?? .task { await gateway.reply(to: request) }
            }
            running[address] = (server, slot)
            Log.info("the gateway for \(gateway.upstream.name) listens on \(address)")
        }
        for (address, (server, slot)) in running where wanted[address] == nil {
            running[address] = nil
            slot.current.silence.stop()
            await server.stopAccepting()
            Task(executorPreference: EventLoop.background) { await server.close(within: Self.grace) }
        }
    }

    /// The number of writes to `path` that an upstream's gateway has queued.
    package func pendingCount(at path: String, of upstream: Upstream?) async -> Int {
        let gateway = running.values.map(\.slot.current).first { $0.upstream.name == upstream?.name }
        return await gateway?.queue.pendingCount(at: path) ?? 0
    }

    /// The upstreams whose servers take requests and answer none.
    package var silentUpstreams: [(upstream: Upstream, since: QueueTime)] {
        running.values.map(\.slot.current)
            .compactMap { gateway in gateway.silence.silentSince.map { (gateway.upstream, $0) } }
            .sorted { $0.since < $1.since }
    }

    /// Gives up every address, and waits up to `grace` for the requests under way.
    package func close(within grace: Duration) async {
        let servers = exchange(&running, with: [:]).values.map(\.server)
        await withDiscardingTaskGroup { group in
            for server in servers { group.addTask { await server.close(within: grace) } }
        }
    }

    private func gateways(for settings: [String: GatewaySettings], upstreams: [String: Upstream]) -> [ListenAddress:
        Gateway]
    {
        let origins = Set(upstreams.values.map(\.url.origin))
        var gateways: [ListenAddress: Gateway] = [:]
        for (name, settings) in settings {
            guard let address = settings.listen, let upstream = upstreams[name] else { continue }
            let silence =
                running[address]?.slot.current.silence
                ?? SilenceDetector(upstream: upstream, transport: parts.relay.transport, queue: parts.queue)
            gateways[address] = Gateway(
                upstream: upstream, settings: settings, address: address, others: origins, silence: silence,
                parts: parts)
        }
        return gateways
    }
}
