"""One synchronous training step. TensorFlow finds the other workers in TF_CONFIG."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
with strategy.scope():
    weight = tf.Variable(0.0)


@tf.function
def step():
    """Each worker pulls the weight towards a target of its own, and all apply the mean gradient."""
    with tf.GradientTape() as tape:
        loss = (weight - (index + 1.0)) ** 2
    return tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, weight))


(gradient,) = strategy.experimental_local_results(strategy.run(step))
weight.assign_sub(0.25 * gradient)
print(f"worker {index} of {strategy.num_replicas_in_sync} has the weight {weight.numpy()}")
