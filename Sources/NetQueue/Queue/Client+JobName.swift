import FoundationEssentials
import NetQueueSystem

extension Client {
    /// The name as lanes, identities and errors have it. These reach logs, and a base URL's path may hold a secret.
    var jobName: String {
        let digest = Digest(of: Data(name.utf8))
        if givenName == nil, let base = settings.base, base.origin.host.utf8.count < 200 {
            return base.origin.description + (base.path == "/" ? "" : "#\(digest.description.prefix(16))")
        }
        let fits = (1...Limits.name).contains(name.utf8.count) && name == name.printable.trimmed
        return fits ? name : "client-\(digest)"
    }
}
