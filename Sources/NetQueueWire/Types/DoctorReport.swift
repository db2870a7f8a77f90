/// The reply to `/v1/doctor`.
package struct DoctorReport: Codable, Sendable {
    package struct Check: Codable, Sendable {
        package var name: String
        package var ok: Bool
        package var detail: String
        /// What to do, in a sentence that ends with `command` if there is one.
        @Nullable package var cure: String?
        /// A shell command to paste.
        @Nullable package var command: String?

        package static func passed(_ name: String, _ detail: String) -> Self {
            Self(name: name, ok: true, detail: detail)
        }

        package static func failed(_ name: String, _ detail: String, cure: String, command: String? = nil) -> Self {
            var check = Self(name: name, ok: false, detail: detail)
            (check.cure, check.command) = (cure + (command.map { ": " + $0 } ?? ""), command)
            return check
        }
    }

    package var checks: [Check]

    package init(checks: [Check]) {
        self.checks = checks
    }
}
