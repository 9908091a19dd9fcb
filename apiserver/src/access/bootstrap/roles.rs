//! The standard roles. Charts bind them by name, so names and rights are upstream's, but for the
//! controller-manager's: here all controllers share one identity.

use kelpie_proto::identity::{CONTROLLER_MANAGER_USER, MASTERS_GROUP};

use crate::access::user::{AUTHENTICATED_GROUP, UNAUTHENTICATED_GROUP};

pub struct Standard {
    pub name: &'static str,
    /// Empty for a ClusterRole.
    pub namespace: &'static str,
    /// Each is `VERBS | GROUPS | RESOURCES`, perhaps with `| NAMES`; or `VERBS | PATHS`. A role without
    /// rules gathers those of its parts.
    pub rules: &'static [&'static str],
    /// The role that gathers this one's rules.
    pub part_of: &'static str,
    /// If there are subjects, a ClusterRoleBinding of the same name binds them.
    pub groups: &'static [&'static str],
    pub users: &'static [&'static str],
}

const fn role(name: &'static str, rules: &'static [&'static str]) -> Standard {
    Standard { name, namespace: "", rules, part_of: "", groups: &[], users: &[] }
}

const EVENTS: &str = "create patch update | core events.k8s.io | events";
const TOKEN_REVIEWS: &str = "create | authentication.k8s.io | tokenreviews";
const ACCESS_REVIEWS: &str = "create | authorization.k8s.io | subjectaccessreviews";

const VIEW: &[&str] = &[
    "READ | core | configmaps endpoints persistentvolumeclaims persistentvolumeclaims/status pods \
     replicationcontrollers replicationcontrollers/scale serviceaccounts services services/status",
    "READ | core | bindings events limitranges namespaces/status pods/log pods/status replicationcontrollers/status \
     resourcequotas resourcequotas/status",
    "READ | core | namespaces",
    "READ | discovery.k8s.io | endpointslices",
    "READ | apps | controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status \
     replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status",
    "READ | autoscaling | horizontalpodautoscalers horizontalpodautoscalers/status",
    "READ | batch | cronjobs cronjobs/status jobs jobs/status",
    "READ | extensions | daemonsets daemonsets/status deployments deployments/scale deployments/status ingresses \
     ingresses/status networkpolicies replicasets replicasets/scale replicasets/status replicationcontrollers/scale",
    "READ | policy | poddisruptionbudgets poddisruptionbudgets/status",
    "READ | networking.k8s.io | ingresses ingresses/status networkpolicies",
    "READ | resource.k8s.io | resourceclaims resourceclaims/status resourceclaimtemplates",
    "READ | metrics.k8s.io | nodes pods",
];

const EDIT: &[&str] = &[
    "READ | core | pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy",
    "impersonate | core | serviceaccounts",
    "WRITE | core | pods pods/attach pods/exec pods/portforward pods/proxy",
    "create | core | pods/eviction serviceaccounts/token",
    "WRITE | core | configmaps events persistentvolumeclaims replicationcontrollers replicationcontrollers/scale \
     secrets serviceaccounts services services/proxy",
    "WRITE | apps | daemonsets deployments deployments/rollback deployments/scale replicasets replicasets/scale \
     statefulsets statefulsets/scale",
    "WRITE | autoscaling | horizontalpodautoscalers",
    "WRITE | batch | cronjobs jobs",
    "WRITE | extensions | daemonsets deployments deployments/rollback deployments/scale ingresses networkpolicies \
     replicasets replicasets/scale replicationcontrollers/scale",
    "WRITE | policy | poddisruptionbudgets",
    "WRITE | networking.k8s.io | ingresses networkpolicies",
    "READ WRITE | coordination.k8s.io | leases",
    "WRITE | resource.k8s.io | resourceclaims resourceclaimtemplates",
];

const ADMIN: &[&str] = &[
    "create | authorization.k8s.io | localsubjectaccessreviews",
    "READ WRITE | rbac.authorization.k8s.io | rolebindings roles",
];

const BASIC_USER: &[&str] = &[
    "create | authorization.k8s.io | selfsubjectaccessreviews selfsubjectrulesreviews",
    "create | authentication.k8s.io | selfsubjectreviews",
];

/// The garbage collector must reach every kind. Gathering roles needs `escalate`.
const CONTROLLER_MANAGER: &[&str] = &["READ WRITE | * | *", "escalate | rbac.authorization.k8s.io | clusterroles"];

/// For schedulers that users run beside the built-in one.
const SCHEDULER: &[&str] = &[
    EVENTS,
    TOKEN_REVIEWS,
    ACCESS_REVIEWS,
    "create | coordination.k8s.io | leases",
    "READ update | coordination.k8s.io | leases | kube-scheduler",
    "READ | core | namespaces nodes persistentvolumeclaims persistentvolumes replicationcontrollers services",
    "READ delete | core | pods",
    "create | core | bindings pods/binding",
    "patch update | core | pods/status",
    "update | core | pods/finalizers",
    "READ | apps | replicasets statefulsets",
    "READ | policy | poddisruptionbudgets",
    "READ | storage.k8s.io | csidrivers csinodes csistoragecapacities volumeattachments",
];

const VOLUME_SCHEDULER: &[&str] =
    &["READ patch update | core | persistentvolumeclaims persistentvolumes", "READ | storage.k8s.io | storageclasses"];

const PROVISIONER: &[&str] = &[
    "READ create delete | core | persistentvolumes",
    "READ update | core | persistentvolumeclaims",
    "READ | storage.k8s.io | storageclasses",
    "watch | core | events",
    EVENTS,
];

const PROXIER: &[&str] = &[
    "list watch | core | endpoints services",
    "READ | core | nodes",
    "list watch | networking.k8s.io | servicecidrs",
    "list watch | discovery.k8s.io | endpointslices",
    EVENTS,
];

const MONITORING: &[&str] = &[
    "get | /healthz /healthz/* /livez /livez/* /metrics /metrics/slis /readyz /readyz/*",
    "get | core | nodes/metrics",
];
const DISCOVERY: &[&str] =
    &["get | /api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/"];
const PUBLIC: &[&str] = &["get | /healthz /livez /readyz /version /version/"];
const AUTHENTICATION_READER: &[&str] = &["READ | core | configmaps | extension-apiserver-authentication"];

pub const ROLES: &[Standard] = &[
    Standard { groups: &[MASTERS_GROUP], ..role("cluster-admin", &["* | * | *", "* | *"]) },
    role("admin", &[]),
    Standard { part_of: "admin", ..role("edit", &[]) },
    Standard { part_of: "edit", ..role("view", &[]) },
    Standard { part_of: "admin", ..role("system:aggregate-to-admin", ADMIN) },
    Standard { part_of: "edit", ..role("system:aggregate-to-edit", EDIT) },
    Standard { part_of: "view", ..role("system:aggregate-to-view", VIEW) },
    Standard { groups: &[AUTHENTICATED_GROUP], ..role("system:basic-user", BASIC_USER) },
    Standard { groups: &[AUTHENTICATED_GROUP], ..role("system:discovery", DISCOVERY) },
    Standard { groups: &[AUTHENTICATED_GROUP, UNAUTHENTICATED_GROUP], ..role("system:public-info-viewer", PUBLIC) },
    Standard { groups: &["system:monitoring"], ..role("system:monitoring", MONITORING) },
    Standard { users: &[CONTROLLER_MANAGER_USER], ..role(CONTROLLER_MANAGER_USER, CONTROLLER_MANAGER) },
    Standard { users: &["system:kube-scheduler"], ..role("system:kube-scheduler", SCHEDULER) },
    Standard { users: &["system:kube-scheduler"], ..role("system:volume-scheduler", VOLUME_SCHEDULER) },
    Standard { users: &["system:kube-proxy"], ..role("system:node-proxier", PROXIER) },
    Standard {
        users: &["system:serviceaccount:kube-system:kube-dns"],
        ..role("system:kube-dns", &["list watch | core | endpoints services"])
    },
    role("system:auth-delegator", &[TOKEN_REVIEWS, ACCESS_REVIEWS]),
    role("system:node-problem-detector", &["get | core | nodes", "patch | core | nodes/status", EVENTS]),
    role("system:persistent-volume-provisioner", PROVISIONER),
    Standard { namespace: "kube-system", ..role("extension-apiserver-authentication-reader", AUTHENTICATION_READER) },
];
