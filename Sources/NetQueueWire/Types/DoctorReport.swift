/// The reply to `/v1/doctor`.
package struct DoctorReport: Codable, Sendable {
    package struct Check: Codable, Sendable {
        package var name: String
        package var ok: Bool
        package var detail: String
        @Nullable package var cure: String?

        package init(name: String, ok: Bool, detail: String) {
            self.name = name
            self.ok = ok
            self.detail = detail
        }
    }

    package var checks: [Check]

    package init(checks: [Check]) {
        self.checks = checks
    }
}
