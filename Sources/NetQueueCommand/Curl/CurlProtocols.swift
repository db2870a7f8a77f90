import NetQueueArguments
import NetQueueCore
import NetQueueJobs

extension Arguments {
    /// Whether the list that --proto or --proto-redir gives, such as `=https` or `-all,+https`, allows a target.
    ///
    /// An upstream's scheme is the configuration's choice, and is always allowed.
    func allows(_ target: JobTarget, by option: Option) -> Bool {
        guard let list = self[option], case .origin(let origin) = target.base else { return true }
        var isAllowed = true
        for item in list.lowercased().fields(separatedBy: ",") {
            let name = item.drop { "+-=".contains($0) }
            let sign = item.dropLast(name.count).last
            if name == "all" || name == (origin.isSecure ? "https" : "http") {
                isAllowed = sign != "-"
            } else if sign == "=" {
                isAllowed = false
            }
        }
        return isAllowed
    }
}
