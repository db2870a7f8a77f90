import NetQueueCore
import NetQueueCredentials
import NetQueueJobs

extension CredentialStore {
    /// Has each token request use the settings of the server that it goes to. An upstream's authorities and client
    /// certificate are for that upstream, and its token endpoint is often somebody else's server.
    func routeTokenRequests(by settings: QueueSettings) {
        routeTokenRequests { endpoint, url, original in
            if let upstream = settings.upstream(above: endpoint) { return upstream.delivery.transfer }
            if endpoint.origin == url.origin { return original }
            let neighbours = settings.upstreams.values.filter { $0.url.origin == endpoint.origin }
            if let upstream = neighbours.min(by: { $0.name < $1.name }) { return upstream.delivery.transfer }

            var transfer = settings.delivery.transfer
            // Where [delivery] names no proxy, the upstream's may be the only way out.
            if transfer.proxy == nil, original.proxy != "" { transfer.proxy = original.proxy }
            return transfer
        }
    }
}
